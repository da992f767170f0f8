"""Where a benchmark keeps its measurements: one JSON line each, so that a stopped benchmark can go on."""

import json
import os
import platform
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"

Row = dict[str, Any]


class Ledger:
    def __init__(self, name: str) -> None:
        self.path = RESULTS / f"{name}.jsonl"

    def rows(self, **key: object) -> list[Row]:
        """The measurements whose fields have the given values."""
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return [row for row in map(json.loads, lines) if all(row.get(name) == x for name, x in key.items())]

    def add(self, row: Row) -> None:
        RESULTS.mkdir(exist_ok=True)
        with self.path.open("a") as file:
            file.write(
                json.dumps(row | {"processor": processor(), "cores": os.cpu_count(), "versions": versions()}) + "\n"
            )
        print({name: value for name, value in row.items() if not isinstance(value, list)}, flush=True)


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.processor())


def versions() -> str:
    found = [f"Python {platform.python_version()}"]
    for package in ("torch", "stable-baselines3", "sbx-rl", "jax"):
        with suppress(PackageNotFoundError):
            found.append(f"{package} {version(package)}")
    return ", ".join(found)
