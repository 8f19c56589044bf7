"""Puts a new file in place of an old one, with that one's owner and permissions."""

import contextlib
import errno
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_ANY_WRITE = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Gives a path to write to. If nothing is raised, what was written becomes `target`."""
    if target.exists():
        _require_writable(target)
    with tempfile.TemporaryDirectory(prefix=".saving-", dir=target.parent) as directory:
        draft, blank = Path(directory, "draft"), Path(directory, "blank")
        yield draft
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        if not target.exists():
            blank.touch()  # It has the permissions of an ordinary new file.
            shutil.copymode(blank, draft)
        elif _take_owner(draft, target):
            shutil.copystat(target, draft)  # With its access control lists.
            os.utime(draft)
        else:
            _overwrite(target, draft)
            return
        draft.replace(target)


def _require_writable(target: Path) -> None:
    """Renaming asks only the directory for permission. And root may write anything, even what was marked to keep."""
    if not target.stat().st_mode & _ANY_WRITE:
        raise PermissionError(errno.EACCES, "the file is write-protected; allow writing or delete it", str(target))
    os.close(os.open(target, os.O_WRONLY))


def _take_owner(draft: Path, target: Path) -> bool:
    old, new = target.stat(), draft.stat()
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.chown(draft, old.st_uid, old.st_gid)
        except OSError:  # Only root may give a file away, and in a container not even root.
            return False
    return True


def _overwrite(target: Path, draft: Path) -> None:
    """What lies beyond the old end goes first, so that a full disk leaves the old contents whole."""
    old_size, new_size = target.stat().st_size, draft.stat().st_size
    with draft.open("rb") as source:
        try:
            with target.open("ab") as file:
                source.seek(old_size)
                shutil.copyfileobj(source, file)
                file.flush()
                os.fsync(file.fileno())
        except BaseException:
            os.truncate(target, old_size)
            raise
        with open(os.open(target, os.O_WRONLY), "wb") as file:
            source.seek(0)
            shutil.copyfileobj(source, file)
            file.truncate(new_size)
            os.fsync(file.fileno())
