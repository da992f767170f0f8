"""A trainer's state as a checkpoint and a journal, and back."""

import json
import logging
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from greenroom.common.chunks import ChunkReader
from greenroom.common.errors import MalformedError
from greenroom.common.snapshots import state_dict_cpu
from greenroom.common.spaces import Arrays
from greenroom.common.system.files import for_message
from greenroom.learner.algorithms.settings import AlgorithmSettings
from greenroom.learner.persistence.checkpoints import Checkpoint, CheckpointInfo
from greenroom.learner.persistence.journal import Journal
from greenroom.learner.publisher import DivergedError
from greenroom.learner.trainer import Trainer

log = logging.getLogger(__name__)

OLD_LEAST_VARIANCE = 1e-8  # which the policies of checkpoints that do not state one were trained with
BYTES_PER_RESTORE = 1 << 19  # small chunks are joined up to this, since checking and adding cost per call


def trainer_state(trainer: Trainer) -> Arrays:
    parts = {name: state_dict_cpu(module) for name, module in _modules(trainer).items()}
    for name, array in parts["algorithm"].items():
        if not np.isfinite(array).all():
            raise DivergedError(name, trainer.counters.updates)
    parts["supply"] = trainer.store.state()  # the store's name in checkpoint format 1
    parts["limiter"], parts["rewards"] = trainer.limiter.state(), trainer.rewards.state()
    parts["normalization"] = {"least_variance": np.array(trainer.statistics.least_variance)}
    return {f"{part}/{name}": array for part, arrays in parts.items() for name, array in arrays.items()}


def restore(trainer: Trainer, checkpoint: Checkpoint, journal: Journal | None) -> None:
    """The updates are as the checkpoint has them, and the steps as the journal has them."""
    info, counters, store = checkpoint.info, trainer.counters, trainer.store
    vars(counters).update(vars(info.counters))
    try:
        for name, module in _modules(trainer).items():
            module.load_state_dict({key: torch.tensor(x) for key, x in checkpoint.part(name).items()})
        trainer.rng.bit_generator.state = json.loads(info.generator)
    except (RuntimeError, ValueError, TypeError, KeyError):
        raise MalformedError("its state does not fit the algorithm, whose code may have changed") from None
    trainer.statistics.least_variance = float(
        checkpoint.part("normalization").get("least_variance", OLD_LEAST_VARIANCE)
    )
    trainer.rewards.restore(checkpoint.part("rewards"), has_trained=counters.updates > 0)
    columns_since = 0
    if journal is not None:
        for chunk, is_later in _chunks(journal, ChunkReader(trainer.layout), info.journal_columns):
            store.add(chunk, counters.updates)
            trainer.rewards.add(chunk)
            if is_later:
                trainer.statistics.add(chunk)
        _warn_of_gaps(journal, info, trainer.algorithm.settings)
        totals = journal.totals
        totals.columns = max(totals.columns, info.journal_columns)
        for name in ("env_steps", "episodes", "env_faults"):  # the checkpoint is ahead if segments were deleted
            count = max(getattr(totals, name), getattr(counters, name))
            setattr(totals, name, count)
            setattr(counters, name, count)
        columns_since = totals.columns - info.journal_columns
    store.restore(checkpoint.part("supply"), columns_since)
    trainer.limiter.restore(checkpoint.part("limiter"), info.config)


def _warn_of_gaps(journal: Journal, info: CheckpointInfo, settings: AlgorithmSettings) -> None:
    """A replay that has just been made larger has room for steps that were deleted on purpose."""
    gaps = list(journal.gaps)
    if info.config.get("replay_capacity") == getattr(settings, "replay_capacity", None):
        gaps = journal.gap_at_start() + gaps
    if journal.totals.env_steps < info.counters.env_steps:
        gaps.append((journal.totals.env_steps, info.counters.env_steps))
    for start, end in gaps:
        log.warning(
            f"The journal in {for_message(journal.folder)} lacks the {end - start:,} steps from {start:,} to {end:,}: "
            "a segment is missing, empty or damaged. The run goes on without them."
        )


def _modules(trainer: Trainer) -> dict[str, nn.Module]:
    return {"algorithm": trainer.algorithm, "statistics": trainer.statistics.module()}


def _chunks(journal: Journal, reader: ChunkReader, known_columns: int) -> Iterator[tuple[Arrays, bool]]:
    """The journal in large chunks, each with whether it came after the checkpoint."""
    waiting: list[Arrays] = []
    size, was_later = 0, False

    def joined() -> Arrays:
        return reader.checked({name: np.concatenate([chunk[name] for chunk in waiting], 1) for name in waiting[0]})

    for entry in journal.read():
        is_later = journal.totals.columns > known_columns
        if waiting and (size >= BYTES_PER_RESTORE or is_later != was_later):
            yield joined(), was_later
            waiting, size = [], 0
        waiting.append(reader.split(entry.body, entry.columns))
        size, was_later = size + len(entry.body), is_later
    if waiting:
        yield joined(), was_later
