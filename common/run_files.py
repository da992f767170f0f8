"""The files of a run folder."""

CONFIG = "config.toml"
METRICS = "metrics.jsonl"
SUMMARY = "summary.json"
POLICIES = {"best": "best.safetensors", "last": "last.safetensors"}
ADDRESS = "address"
"""Where the learner listens, while it is live."""
LOCK = ".lock"
