"""What a run has done so far."""

from dataclasses import dataclass


@dataclass
class Counters:
    env_steps: int = 0
    updates: int = 0
    episodes: int = 0
    refused_chunks: int = 0
    dropped_steps: int = 0
    env_faults: int = 0
