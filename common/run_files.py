"""The files of a run folder."""

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
SUMMARY = "summary.json"
POLICIES = {"best": "best.safetensors", "last": "last.safetensors"}
CHECKPOINTS = "checkpoints"
JOURNAL = "journal"
RESERVED = "reserved.json"
LOCK = ".lock"

# These are there only while a learner is live.
ADDRESS = "address"
TOKEN = "token.json"
