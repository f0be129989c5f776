"""The package's own exceptions. A scene that cannot be placed is not one of them: it is a refused result."""

from sar2map.pipeline.credentials import public


class Sar2MapError(Exception):
    """Its message gives the cause and the remedy, and holds no credential."""

    def __init__(self, message: str) -> None:
        super().__init__(public(message))


class InputError(Sar2MapError):
    """A scene, a map, a stored result or an option cannot be used."""


class OutputError(Sar2MapError):
    """An output cannot be written."""
