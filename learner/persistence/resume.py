"""Which settings a resumed run has, and whether it has anything left to do."""

import json
import logging
from collections.abc import Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from greenroom.common import run_files
from greenroom.common.errors import UsageError
from greenroom.common.system.imports import unplaced
from greenroom.learner.config.resolve import resolve
from greenroom.learner.config.run_settings import RunSettings

log = logging.getLogger(__name__)

OF_THE_MACHINE = ("device", "threads", "compile")
CHANGEABLE = (
    *OF_THE_MACHINE,
    *("steps", "stop_at_return", "eval_*", "checkpoint_every_seconds", "env_timeout_seconds", "env_args"),
    *("vector_env", "envs_per_actor", "learning_rate*", "max_grad_norm", "batch_size", "epochs", "clip", "clip_decay"),
    *("entropy_weight", "exploration_noise", "*epsilon*", "target_*", "replay_capacity", "max_lag_updates"),
)
"""The others give meaning to the weights or to the steps that are stored."""


def resumed_settings(stored: Mapping[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """The run's own settings, under those of the user's that may change."""
    kept = {key: value for key, value in stored.items() if key not in OF_THE_MACHINE}
    if given.get("algo") and unplaced(str(given["algo"])).lower().replace("-", "") != unplaced(kept["algo"]).lower():
        _refuse([f"algo was {kept['algo']}, now {given['algo']}"])
    given = {key: value for key, value in given.items() if key != "init_from"}  # which only a new run has use for
    merged = kept | given | {"env_args": kept.get("env_args", {}) | given.get("env_args", {})}
    now = resolve(merged).config
    kept.setdefault("vector_env", False)  # which the oldest runs lack
    keys = [key for key in kept | now if kept.get(key) != now.get(key) and key not in OF_THE_MACHINE]
    changes = {key: f"{key} was {json.dumps(kept.get(key))}, now {json.dumps(now.get(key))}" for key in keys}
    moved = [key for key in keys if ".py:" in str(kept.get(key)) and unplaced(str(now.get(key))) == unplaced(kept[key])]
    fixed = [key for key in keys if key not in moved and not any(fnmatchcase(key, name) for name in CHANGEABLE)]
    if fixed:
        _refuse([changes[key] for key in fixed])
    if changes:
        log.info(f"Settings that differ from the run's so far: {'; '.join(changes.values())}.")
    return merged


def is_finished(folder: Path, run: RunSettings) -> bool:
    """A larger `steps` extends a finished run, unless it has reached the return that it should stop at."""
    try:
        summary = json.loads((folder / run_files.SUMMARY).read_bytes())
        reached = run.stop_at_return is not None and summary["final_return"] >= run.stop_at_return
        return bool(summary["status"] == "finished" and (reached or summary["env_steps"] >= run.steps))
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _refuse(changes: list[str]) -> None:
    raise UsageError(
        f"These settings cannot change in a resume: {'; '.join(changes)}. Undo that, or use another --run-dir."
    )
