"""TensorBoard's event files, beside metrics.jsonl."""

import io
import time
from collections.abc import Mapping
from typing import Any

from greenroom.common import run_files
from greenroom.common.spaces import Arrays
from greenroom.learner.persistence.run_folder import RunFolder

_SPEED = ("steps_per_second", "updates_per_second", "updates_per_step", "busy", "policy_lag")
_RUN = ("updates", "seconds", "episodes", "refused_chunks", "dropped_steps", "env_faults", "replay_size")


class EventFile:
    """One for each start of a learner. It tells TensorBoard to forget what a resume has rolled back."""

    def __init__(self, folder: RunFolder, first_step: int) -> None:
        self._folder, self._first_step = folder, first_step
        self._name = f"{run_files.EVENTS}.{time.time_ns() // 1000}.greenroom"

    def write(self, line: Mapping[str, Any]) -> None:
        """An evaluation stands at the step count of the snapshot that was scored."""
        by_step: dict[int, list[dict[str, Any]]] = {}
        for key, value in line.items():
            if key not in ("env_steps", "eval_env_steps"):
                step = line["eval_env_steps" if key.startswith("eval_") else "env_steps"]
                by_step.setdefault(step, []).append({"tag": _tag(key), "simple_value": value})
        self._append([{"step": step, "summary": {"value": values}} for step, values in sorted(by_step.items())])

    def write_pictures(self, step: int, pictures: Arrays) -> None:
        for tag, pixels in pictures.items():
            from PIL import Image

            Image.fromarray(pixels).save(png := io.BytesIO(), "PNG")
            image = {"height": len(pixels), "width": pixels.shape[1], "encoded_image_string": png.getvalue()}
            self._append([{"step": step, "summary": {"value": [{"tag": tag, "image": image}]}}])

    def _append(self, events: list[dict[str, Any]]) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        if not self._folder.size(self._name):
            restart = {"step": self._first_step, "session_log": {"status": "START"}}
            events = [{"file_version": "brain.Event:2"}, restart, *events]
        writer = RecordWriter(records := io.BytesIO())
        for event in events:
            writer.write(Event(wall_time=time.time(), **event).SerializeToString())
        self._folder.append(self._name, records.getvalue())


def _tag(key: str) -> str:
    if key.startswith(("train_", "eval_")):
        return key.replace("_", "/", 1)
    return f"{'speed' if key in _SPEED else 'run' if key in _RUN else 'algorithm'}/{key}"
