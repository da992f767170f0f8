"""Writing a run's folder, which one learner holds at a time."""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from greenroom.common import run_files
from greenroom.common.errors import RunError, UsageError

DEFAULT_PARENT = Path("runs")
_RESULTS = (run_files.METRICS, run_files.SUMMARY, *run_files.POLICIES.values())


class RunFolder:
    """Without a `path`, a new folder under `runs` is named after the env and the time."""

    def __init__(self, path: Path | None, env: str) -> None:
        try:
            self._made = path is None or not path.expanduser().exists()
            self.path = _fresh_folder(env) if path is None else path.expanduser()
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = (self.path / run_files.LOCK).open("a")
        except OSError as error:
            problem = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise UsageError(f"Cannot use {error.filename} for the run: {problem}. Choose another --run-dir.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise UsageError(
                f"Another learner is running in {self.path}. Stop it, or choose another --run-dir."
            ) from None
        if any((self.path / name).exists() for name in _RESULTS):
            self._lock.close()
            raise UsageError(f"{self.path} already holds a run. Choose another --run-dir, or delete that one.")

    def write(self, name: str, content: bytes | str) -> None:
        """Replace a file in one move, so that a reader or a crash finds the old one or the new one."""
        aside = self.path / f".{name}.partial"
        with self._explained(name):
            try:
                with aside.open("wb") as file:
                    file.write(content.encode() if isinstance(content, str) else content)
                    file.flush()
                    os.fsync(file.fileno())
                aside.replace(self.path / name)
            finally:
                aside.unlink(missing_ok=True)

    def append(self, name: str, line: dict[str, Any]) -> None:
        with self._explained(name), (self.path / name).open("a", encoding="utf-8") as file:
            file.write(json.dumps(line) + "\n")

    def close(self) -> None:
        """A run that never began leaves nothing behind, so that its command can be mended and run again."""
        with suppress(OSError):
            (self.path / run_files.ADDRESS).unlink(missing_ok=True)
            if not any((self.path / name).exists() for name in _RESULTS):
                (self.path / run_files.LOCK).unlink()
                if self._made:
                    (self.path / run_files.CONFIG).unlink(missing_ok=True)
                    self.path.rmdir()
        self._lock.close()

    @contextmanager
    def _explained(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"Cannot write {self.path / name}: {error.strerror}. Earlier files are intact.") from None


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
