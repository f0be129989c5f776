"""How outputs reach their place whole or not at all, also when several programs write there at once."""

import os
import random
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from sar2map.pipeline.errors import OutputError

PREFIX = ".sar2map-partial-"
LOCK, FILES, MOVING = "lock", "files", "moving"  # in a writer's hidden folder; the lock is taken before the rest exist
RETRY_S = 0.1
REMOVALS = 3  # another writer that tries the lock makes its file anew, perhaps just as the folder is being removed


@contextmanager
def staging(folder: Path, name: str) -> Iterator[Path]:
    """A hidden folder on the file system of the target `name`. It clears what killed runs for that target left."""
    from rasterio._err import CPLE_BaseError
    from rasterio.errors import RasterioError

    prefix = f"{PREFIX}{zlib.crc32(os.fsencode(name)):08x}-"  # short, however long the name
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for other in folder.glob(f"{prefix}*"):
            with suppress(locket.LockError, OSError), locket.lock_file(other / LOCK, timeout=0):
                shutil.rmtree(other, ignore_errors=True)
        with ExitStack() as stack:
            while not (stage := _claim(stack, folder, prefix)):
                pass
            yield stage
    except (OSError, RasterioError, CPLE_BaseError) as error:
        cause = getattr(error, "strerror", None) or error.__cause__ or error
        raise OutputError(f"Cannot write to {folder} ({cause}): free some space, or choose another place.") from None


def files_to_move(stage: Path, last: str) -> list[Path]:
    """What was staged, once it is on the disk and no other writer of the target is moving its own files."""
    written = sorted(stage.iterdir(), key=lambda path: (path.name == last, path.suffix != ".json"))
    for path in written:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    flag, prefix = stage.with_name(MOVING), stage.parent.name.rpartition("-")[0]
    while True:  # each raises its flag before it looks, so two cannot both miss the other
        flag.touch()
        others = (each.parent for each in stage.parents[1].glob(f"{prefix}-*/{MOVING}") if each != flag)
        if not any(map(_is_locked, others)):
            return written
        flag.unlink()
        time.sleep(random.uniform(0, RETRY_S))


def _claim(stack: ExitStack, folder: Path, prefix: str) -> Path | None:
    """A new hidden folder, locked. None if another writer cleared it in the moment before the lock was taken."""
    home = Path(tempfile.mkdtemp(None, prefix, folder))
    for _ in range(REMOVALS):
        stack.callback(shutil.rmtree, home, ignore_errors=True)
    with suppress(OSError):  # some clusters' file systems have no locks
        stack.enter_context(locket.lock_file(home / LOCK))
    with suppress(FileNotFoundError):
        (home / FILES).mkdir()
        return home / FILES
    return None


def _is_locked(home: Path) -> bool | None:
    """None if there is no telling. The system frees the lock of a process that is killed."""
    try:
        with locket.lock_file(home / LOCK, timeout=0):
            return False
    except locket.LockError:
        return True
    except OSError:
        return None
