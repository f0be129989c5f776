"""A registration with the inputs that it came from, which are opened again only if they have not changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from sar2map.pipeline.errors import InputError
from sar2map.pipeline.export.fingerprint import lie_alike, map_fingerprints, scene_fingerprint
from sar2map.pipeline.export.record import Sources
from sar2map.pipeline.memory.held import Held
from sar2map.pipeline.read.georeferencing import Georeferencing
from sar2map.pipeline.read.maps import Maps
from sar2map.pipeline.read.scene import Scene, open_scene
from sar2map.pipeline.registration import Registration


@dataclass(frozen=True, eq=False, repr=False)
class Recorded:
    registration: Registration
    sources: Sources
    open_maps: Maps | None = None  # a loaded result reopens them from `sources`
    held: Held | None = None  # the pixels of a scene that was an array

    @property
    def input_files(self) -> list[str]:
        clicks = self.registration.search.get("control_points", {}).get("file")
        terrain = self.registration.terrain
        others = [*(terrain["dem"] if terrain else ()), *([clicks] if clicks else ())]
        return [self.sources.scene, *self._map_files, *others]

    @property
    def _map_files(self) -> list[str]:
        return [layer["file"] for layer in self.sources.maps["layers"] if layer["file"]]

    @property
    def stated_georeferencing(self) -> Georeferencing | None:
        """Where the scene's file said that it lay."""
        if ignored := self.sources.ignored_georeferencing:
            return Georeferencing.from_json(ignored)
        return self.registration.georeferencing if self.registration.had_georeferencing else None

    def is_of(self, scene: Scene) -> bool:
        """Whether this is the scene that was registered, as far as the record can tell."""
        size, marks, stated = self.registration.size, self.sources.fingerprints, self.stated_georeferencing
        if (scene.width, scene.height) != size or (marks and marks["scene"] != scene_fingerprint(scene)):
            return False
        if stated and scene.georeferencing:
            return lie_alike(scene.georeferencing, stated, size)
        return not (stated or (marks and scene.georeferencing))

    def maps(self) -> Maps:
        if self.open_maps:
            return self.open_maps
        maps, marks = Maps.from_json(self.sources.maps), self.sources.fingerprints
        if marks and marks["maps"] != map_fingerprints(maps):
            raise InputError(
                f"The map {', '.join(dict.fromkeys(self._map_files))} has changed since the scene was registered: "
                "register it again, or give the map to sar2map.load as maps= to use it as it is."
            )
        return maps

    @contextmanager
    def open_scene(self) -> Iterator[Scene]:
        bands, units = (self.sources.detected["scene"][key] for key in ("bands", "units"))
        with ExitStack() as stack:
            try:
                source = self.held or self.sources.scene
                scene = stack.enter_context(open_scene(source, bands, units, again=True, exact=True))
            except InputError as error:
                raise InputError(
                    f"{error} This result reads its scene again by name: if that has moved, needs a credential or "
                    "was an array, give it to sar2map.load as scene=, and if it is a dataset in memory, keep it open."
                ) from error
            if self.sources.fingerprints:  # which vouch for the pixels
                scene.detected = self.sources.detected["scene"]
            if not self.is_of(scene):
                raise InputError(
                    f"{scene.path} is not the scene that was registered, or has changed since in its pixels or its "
                    "georeferencing: register it again, or use sar2map apply for another raster of the same scene."
                )
            yield scene
