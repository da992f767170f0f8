"""Atomic, durable writes: a reader, a crash or a power cut finds the old file or the new one."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from greenroom.common.errors import UsageError

_UNSUPPORTED = (errno.EINVAL, errno.EBADF, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)


@contextmanager
def replacing(path: Path, temporary: Path | None = None) -> Iterator[Path]:
    """Gives a temporary path to write to, which atomically replaces `path` if the block succeeds."""
    temporary = temporary or path.with_name(f".{secrets.token_hex(4)}{path.suffix}")
    try:
        yield temporary
        sync_path(temporary)
        temporary.replace(path)
        sync_path(path.parent)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def replacing_output(path: Path) -> Iterator[Path]:
    """The same for a file that the user has named."""
    try:
        with replacing(output_path(path)) as temporary:
            yield temporary
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror or error}.") from None


def output_path(path: Path, *suffixes: str) -> Path:
    """Check where a result should go, before the work is done. Missing folders are made."""
    path = path.expanduser()
    if suffixes and path.suffix.lower() not in suffixes:
        raise UsageError(f"The name of {path} should end in {' or '.join(suffixes)}.")
    try:
        if path.exists() and not path.is_file():
            raise UsageError(f"Cannot write {path}: it is not a file. Name a file.")
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    if not os.access(path.parent, os.W_OK):
        raise UsageError(f"Cannot write {path}: permission denied.")
    return path


def for_message(path: Path) -> Path:
    """Without links, and relative to the working directory if it is below that."""
    real = path.resolve()
    with suppress(OSError, ValueError):
        return real.relative_to(Path.cwd())
    return real


def sync_path(path: Path) -> bool:
    """Flush a file or a folder to the disk. False if that is unsupported, as for folders on Windows and some mounts."""
    is_folder = path.is_dir()
    try:
        descriptor = os.open(path, os.O_RDONLY if is_folder else os.O_RDWR)  # Windows syncs only writable files
    except PermissionError:
        if is_folder:
            return False
        raise
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        return False
    finally:
        os.close(descriptor)
    return True
