"""TensorBoard's event files, beside metrics.jsonl."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from greenroom.common.errors import DiskError
from greenroom.common.spaces import Arrays
from greenroom.learner.persistence.run_folder import RunFolder

_SPEED = ("steps_per_second", "updates_per_second", "updates_per_step", "busy", "policy_lag")
_RUN = ("updates", "seconds", "episodes", "refused_chunks", "dropped_steps", "env_faults", "replay_size")


class EventFile:
    """One for each start of a learner. TensorBoard forgets what earlier files hold from `first_step` on."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder, self.first_step = folder, 0
        self._writer: Any = None

    def write(self, line: Mapping[str, Any], pictures: Arrays) -> None:
        """An evaluation stands at the step count of the snapshot that was scored."""
        from torch.utils.tensorboard import SummaryWriter

        try:
            self._folder.check_held()
            if self._writer is None:
                self._writer = SummaryWriter(self._folder.anchor, "", self.first_step, filename_suffix=".greenroom")
            for key in sorted(
                line.keys() - {"env_steps", "eval_env_steps", "eval_due_steps"},
                key=lambda key: not key.startswith("eval_"),
            ):
                step = line["eval_env_steps" if key.startswith("eval_") else "env_steps"]
                self._writer.add_scalar(_tag(key), line[key], step)
            for tag, pixels in pictures.items():
                self._writer.add_image(tag, pixels, line["env_steps"], dataformats="HWC")
            self._writer.flush()
        except OSError as error:
            raise DiskError("write", self._folder.path, error) from None

    def close(self) -> None:
        if self._writer is not None:
            with suppress(OSError):
                self._writer.close()


def _tag(key: str) -> str:
    if key.startswith(("train_", "eval_")):
        return key.replace("_", "/", 1)
    groups = dict.fromkeys(_SPEED, "speed") | dict.fromkeys(_RUN, "run")
    return f"{groups.get(key, 'algorithm')}/{key}"
