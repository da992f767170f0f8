"""The files of a run folder."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from greenroom.common.errors import UsageError

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
EVENTS = "events.out.tfevents"
SUMMARY = "summary.json"
POLICIES = {"best": "best.safetensors", "last": "last.safetensors"}
KEPT_POLICIES = "policies"
CHECKPOINTS = "checkpoints"
JOURNAL = "journal"
RESERVED = "reserved.json"
LOCK = ".lock"

# These are there only while a learner is live.
ADDRESS = "address"
TOKEN = "token.json"


def is_best(which: object) -> bool:
    if which not in ("best", "last"):
        raise UsageError(f"which should be 'best' or 'last', not {which!r}.")
    return which == "best"


def read_metrics(folder: Path, having: str = "env_steps") -> Iterator[dict[str, Any]]:
    """The lines with a given key. One that is not whole, as the last of a live run may be, is skipped."""
    with (folder / METRICS).open(encoding="utf-8-sig", errors="replace") as file:
        for text in file:
            with suppress(ValueError, RecursionError):
                if having in text and isinstance(line := json.loads(text), dict) and having in line:
                    yield line
