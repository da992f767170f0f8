"""A trainer's state as a checkpoint and a journal, and back."""

import json
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from greenroom.common.chunks import ChunkReader
from greenroom.common.errors import MalformedError
from greenroom.common.snapshots import state_dict_cpu
from greenroom.common.spaces import Arrays
from greenroom.learner.persistence.checkpoints import Checkpoint
from greenroom.learner.persistence.journal import Journal
from greenroom.learner.publisher import DivergedError
from greenroom.learner.trainer import Trainer

BYTES_PER_RESTORE = 1 << 19  # small chunks are joined up to this, since checking and adding cost per call


def trainer_state(trainer: Trainer) -> Arrays:
    parts = {name: state_dict_cpu(module) for name, module in _modules(trainer).items()}
    for name, array in parts["algorithm"].items():
        if not np.isfinite(array).all():
            raise DivergedError(name, trainer.counters.updates)
    parts["supply"] = trainer.store.state()  # the store's name in checkpoint format 1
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
    columns_since = 0
    if journal is not None:
        for chunk, is_later in _chunks(journal, ChunkReader(trainer.layout), info.journal_columns):
            store.add(chunk, counters.updates)
            if is_later:
                trainer.statistics.add(chunk)
        totals = journal.totals
        for name in ("columns", "env_steps", "episodes", "env_faults"):  # segments may have been deleted by hand
            setattr(totals, name, max(getattr(totals, name), getattr(counters, name, info.journal_columns)))
        counters.env_steps, counters.episodes, counters.env_faults = (
            totals.env_steps,
            totals.episodes,
            totals.env_faults,
        )
        columns_since = totals.columns - info.journal_columns
    store.restore(checkpoint.part("supply"), columns_since)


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
