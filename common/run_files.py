"""The files of a run folder."""

from greenroom.common.errors import UsageError

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
EVENTS = "events.out.tfevents"
SUMMARY = "summary.json"
POLICIES = {"best": "best.safetensors", "last": "last.safetensors"}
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
