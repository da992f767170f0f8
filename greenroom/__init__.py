"""Distributed actor-learner reinforcement learning. The names here are the public Python interface."""

from greenroom.api import Run, evaluate, follow, load, train
from greenroom.common.errors import GreenroomError, RunError, UsageError

__all__ = ["GreenroomError", "Run", "RunError", "UsageError", "evaluate", "follow", "load", "train"]
