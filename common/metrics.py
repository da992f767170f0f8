"""Reading metrics.jsonl."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenroom.common import run_files


def read_metrics(folder: Path, having: str = "env_steps") -> Iterator[dict[str, Any]]:
    """The lines with a given key. One that is not whole, as the last of a live run may be, is passed over."""
    with (folder / run_files.METRICS).open(encoding="utf-8-sig", errors="replace") as file:
        for text in file:
            with suppress(ValueError, RecursionError):
                if having in text and isinstance(line := json.loads(text), dict) and having in line:
                    yield line
