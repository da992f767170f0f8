"""Writing a run's folder, which one learner holds at a time."""

import logging
import os
import re
import shutil
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import lock_descriptor

from greenroom.common import run_files
from greenroom.common.errors import DiskError, RunError, UsageError
from greenroom.common.system.files import for_message, replacing, sync_path

log = logging.getLogger(__name__)

DEFAULT_PARENT = Path("runs")
DESCRIPTORS = Path("/proc/self/fd")
_RESULTS = (run_files.CONFIG, run_files.METRICS, run_files.SUMMARY, run_files.JOURNAL, *run_files.POLICIES.values())


class FolderLostError(RunError):
    pass


class RunFolder:
    """Without a `path`, a new folder under `runs` is named after the env and the time.

    A learner must write only to the folder that it locked, even if that is renamed, or deleted and reused by another
    run. So files are written below `anchor`, and `check_held` comes before each write.
    """

    def __init__(self, path: Path | None, env: str) -> None:
        try:
            self._made = path is None or not path.expanduser().exists()
            self._path = (_fresh_folder(env) if path is None else path.expanduser()).absolute()
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock = (self._path / run_files.LOCK).open("a")
            can_sync = sync_path(self._path)
        except OSError as error:
            problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"Cannot use {error.filename} for the run: {problem}. Choose another --run-dir.") from None
        self.anchor = self._path
        """On Linux, a path through a descriptor of the folder, which leads to it whatever its name is now."""
        self._descriptor: int | None = None
        self._lock_stat = os.fstat(self._lock.fileno())
        if not self._take_lock():
            self._lock.close()
            raise UsageError(f"Another learner is running in {self.path}. Stop it, or choose another --run-dir.")
        with suppress(OSError):
            self._descriptor = os.open(self._path, os.O_RDONLY)
            if self._has_our_lock(DESCRIPTORS / str(self._descriptor)):
                self.anchor = DESCRIPTORS / str(self._descriptor)
        if not can_sync:
            log.warning(
                f"{self.path} cannot be synced to disk (fsync is not supported there). The run survives a kill, "
                "but a power cut may lose its newest files."
            )
        self.remove(run_files.ADDRESS, run_files.TOKEN)  # those of a learner that was killed

    @property
    def path(self) -> Path:
        """Where the folder is now, or was last. It is for messages and readers."""
        with suppress(OSError):
            if not self._has_our_lock(self._path) and self._has_our_lock(self.anchor):
                self._path = self.anchor.resolve()
        return self._path

    def check_held(self) -> None:
        if not self._has_our_lock(self.anchor):
            raise FolderLostError(
                f"The run folder {self._path} or its {run_files.LOCK} was deleted, moved or replaced during the run. "
                "This learner has stopped, and has written nothing there since."
            )

    @property
    def used(self) -> bool:
        return any((self.anchor / name).exists() for name in _RESULTS) or any(self._checkpoints())

    def write(self, name: str, content: bytes | str, private: bool = False) -> None:
        """A reader, a crash or a power cut finds the old file or the new one."""
        path = self.anchor / name
        mode = 0o600 if private else 0o666
        try:
            self.check_held()
            path.parent.mkdir(exist_ok=True)
            with replacing(path, self.anchor / f".{Path(name).parts[0]}.partial") as temporary:
                temporary.unlink(missing_ok=True)
                with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                    file.write(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise DiskError("write", for_message(path), error) from None

    def append(self, name: str, content: bytes) -> None:
        """Append all of it, or none."""
        path = self.anchor / name
        size = self.size(name)
        try:
            self.check_held()
            with path.open("ab") as file:
                file.write(content)
        except OSError as error:
            with suppress(OSError):
                os.truncate(path, size)
            raise DiskError("write", for_message(path), error) from None

    def size(self, name: str) -> int:
        path = self.anchor / name
        return path.stat().st_size if path.exists() else 0

    def holds(self, name: str, content: bytes) -> bool:
        with suppress(OSError):
            return self.size(name) == len(content) and (self.anchor / name).read_bytes() == content
        return False

    def age_seconds(self, name: str) -> float:
        path = self.anchor / name
        return max(0.0, time.time() - path.stat().st_mtime) if path.exists() else 0.0

    def cut(self, name: str, most_bytes: int) -> None:
        """Shorten a file of lines, to the end of a whole one."""
        self.check_held()
        with suppress(OSError), (self.anchor / name).open("r+b") as file:
            start = file.seek(max(0, min(most_bytes, self.size(name)) - (1 << 16)))
            file.truncate(start + file.read(most_bytes - start).rfind(b"\n") + 1)

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError, FolderLostError):
                self.check_held()
                (self.anchor / name).unlink()

    def forget_run(self) -> None:
        """Undo a start that gathered nothing, so that its command can be corrected and run again."""
        if not self._has_our_lock(self.anchor):
            return
        self.remove(run_files.CONFIG, run_files.METRICS, *run_files.POLICIES.values())
        shutil.rmtree(self.anchor / run_files.JOURNAL, ignore_errors=True)
        for path in [*self._checkpoints(), *self.anchor.glob(f"{run_files.EVENTS}.*.greenroom")]:
            path.unlink()
        with suppress(OSError):
            (self.anchor / run_files.CHECKPOINTS).rmdir()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.anchor).free

    def close(self) -> None:
        self.remove(run_files.ADDRESS, run_files.TOKEN)
        path = self.path
        with suppress(OSError):
            if not self.used and self._has_our_lock(self.anchor):
                self.remove(run_files.RESERVED, run_files.LOCK)
                if self._made:
                    path.rmdir()
        self.anchor = path
        self._lock.close()
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def _has_our_lock(self, folder: Path) -> bool:
        try:
            return os.path.samestat((folder / run_files.LOCK).stat(), self._lock_stat)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _take_lock(self) -> bool:
        """False if another learner holds it. On Unix it is `flock`."""
        try:
            return lock_descriptor(self._lock.fileno(), blocking=False)
        except OSError as error:
            log.warning(
                f"{self.path} cannot be locked ({error.strerror}), so nothing keeps a second learner out of it. "
                "Start only one there."
            )
            return True

    def _checkpoints(self) -> list[Path]:
        return list((self.anchor / run_files.CHECKPOINTS).glob("[0-9]" * 10 + ".safetensors"))


def _fresh_folder(env: str) -> Path:
    name = re.sub(r"[^\w.-]+", "-", env.rpartition(":")[2]).strip(".-")[:60]
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    DEFAULT_PARENT.mkdir(exist_ok=True)
    for number in count(1):
        path = DEFAULT_PARENT / (stem if number == 1 else f"{stem}-{number}")
        with suppress(FileExistsError):
            path.mkdir()
            return path
    raise AssertionError
