"""Takes what plain cells wrote out of the starting files, since a replay runs those cells again."""

from collections.abc import Callable
from pathlib import Path

from dage_nb.store.notebook_log import CellWrite

_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal")


def take_out(write: CellWrite, copy: Path, as_shared: Callable[[bytes], bytes | None]) -> bool:
    """Changes the shared copy of the file. Says whether that is now free of the write.

    `as_shared` redacts a content of the file, and gives None if that can't be shared.
    """
    before, after = (data and as_shared(data) for data in (write.before, write.after))
    now = copy.read_bytes() if copy.is_file() else None
    if now == before or (now is None and (write.is_database or after is not None)):
        return True
    if write.before and before is None:
        return False
    if write.is_database or now == after:
        for suffix in _BESIDE_A_DATABASE if write.is_database else ():
            copy.with_name(copy.name + suffix).unlink(missing_ok=True)
        if before is None:
            copy.unlink()
        else:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(before)
        return True
    if now and after and after.startswith(before or b""):  # appended, and edited since
        start, appended, end = now.rpartition(after[len(before or b"") :] or b"\0")
        if appended:
            copy.write_bytes(start + end)
        return bool(appended)
    return False
