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
from greenroom.common.errors import DiskError, UsageError
from greenroom.common.system.files import replacing, sync_path

log = logging.getLogger(__name__)

DEFAULT_PARENT = Path("runs")
_RESULTS = (run_files.CONFIG, run_files.METRICS, run_files.SUMMARY, run_files.JOURNAL, *run_files.POLICIES.values())


class RunFolder:
    """Without a `path`, a new folder under `runs` is named after the env and the time."""

    def __init__(self, path: Path | None, env: str) -> None:
        try:
            self._made = path is None or not path.expanduser().exists()
            self.path = _fresh_folder(env) if path is None else path.expanduser()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / run_files.LOCK).open("a")
            can_sync = sync_path(self.path)
        except OSError as error:
            problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"Cannot use {error.filename} for the run: {problem}. Choose another --run-dir.") from None
        if not self._take_lock():
            self._lock.close()
            raise UsageError(f"Another learner is running in {self.path}. Stop it, or choose another --run-dir.")
        if not can_sync:
            log.warning(
                f"{self.path} cannot be synced to disk (fsync is not supported there). The run survives a kill, "
                "but a power cut may lose its newest files."
            )
        self.remove(run_files.ADDRESS, run_files.TOKEN)  # those of a learner that was killed

    @property
    def used(self) -> bool:
        return any((self.path / name).exists() for name in _RESULTS) or any(self._checkpoints())

    def write(self, name: str, content: bytes | str, private: bool = False) -> None:
        """A reader, a crash or a power cut finds the old file or the new one."""
        path, mode = self.path / name, 0o600 if private else 0o666
        try:
            path.parent.mkdir(exist_ok=True)
            with replacing(path, self.path / f".{Path(name).parts[0]}.partial") as aside:
                aside.unlink(missing_ok=True)
                with open(aside, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                    file.write(content.encode() if isinstance(content, str) else content)
        except OSError as error:
            raise DiskError("write", path, error) from None

    def append(self, name: str, content: bytes) -> None:
        """All of it, or none."""
        path, size = self.path / name, self.size(name)
        try:
            with path.open("ab") as file:
                file.write(content)
        except OSError as error:
            with suppress(OSError):
                os.truncate(path, size)
            raise DiskError("write", path, error) from None

    def size(self, name: str) -> int:
        path = self.path / name
        return path.stat().st_size if path.exists() else 0

    def holds(self, name: str, content: bytes) -> bool:
        with suppress(OSError):
            return self.size(name) == len(content) and (self.path / name).read_bytes() == content
        return False

    def age_seconds(self, name: str) -> float:
        path = self.path / name
        return max(0.0, time.time() - path.stat().st_mtime) if path.exists() else 0.0

    def cut(self, name: str, most_bytes: int) -> None:
        """Shorten a file of lines, to the end of a whole one."""
        with suppress(OSError), (self.path / name).open("r+b") as file:
            start = file.seek(max(0, min(most_bytes, self.size(name)) - (1 << 16)))
            file.truncate(start + file.read(most_bytes - start).rfind(b"\n") + 1)

    def remove(self, *names: str) -> None:
        for name in names:
            with suppress(OSError):
                (self.path / name).unlink()

    def forget_run(self) -> None:
        """Undo a start that gathered nothing, so that its command can be mended and run again."""
        self.remove(run_files.CONFIG, run_files.METRICS, *run_files.POLICIES.values())
        shutil.rmtree(self.path / run_files.JOURNAL, ignore_errors=True)
        for path in [*self._checkpoints(), *self.path.glob(f"{run_files.EVENTS}.*.greenroom")]:
            path.unlink()
        with suppress(OSError):
            (self.path / run_files.CHECKPOINTS).rmdir()

    def free_bytes(self) -> int:
        return shutil.disk_usage(self.path).free

    def close(self) -> None:
        self.remove(run_files.ADDRESS, run_files.TOKEN)
        if not self.used:
            self.remove(run_files.LOCK, run_files.RESERVED)
            with suppress(OSError):
                if self._made:
                    self.path.rmdir()
        self._lock.close()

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
        return list((self.path / run_files.CHECKPOINTS).glob("[0-9]" * 10 + ".safetensors"))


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
