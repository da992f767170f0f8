"""The tasks that presets are scored on, with what each should reach and what others have published.

Published scores are from rl-baselines3-zoo's benchmark.md, and for C51 from CleanRL's documentation.
"""

from dataclasses import dataclass, field
from typing import Any

NO_VELOCITY = "examples/no_velocity.py:cart_pole"
CATCH = "examples/catch.py:Catch"
NAMES = {NO_VELOCITY: "CartPole without velocities", CATCH: "Catch from pixels"}

SEEDS = (101, 102, 103)  # tuning uses seeds below 100
FIVE_SEEDS = (*SEEDS, 104, 105)
RECURRENT = {"recurrent": True}


@dataclass(frozen=True)
class Task:
    env: str
    algo: str
    steps: int
    goal: float
    published: str = ""
    seeds: tuple[int, ...] = SEEDS
    settings: dict[str, Any] = field(default_factory=dict)
    control: bool = False
    """The agent should stay under the goal, which shows that the task needs what it lacks."""

    @property
    def name(self) -> str:
        return NAMES.get(self.env, self.env)

    @property
    def agent(self) -> str:
        return f"recurrent {self.algo}" if self.settings.get("recurrent") else self.algo


TASKS = [
    Task("CartPole-v1", "dqn", 50_000, 475, "500 (50k)", FIVE_SEEDS),
    Task("CartPole-v1", "c51", 50_000, 475, "481 (500k)"),
    Task("CartPole-v1", "qrdqn", 50_000, 475, "500 (50k)"),
    Task("CartPole-v1", "rainbow", 50_000, 475),
    Task("CartPole-v1", "r2d2", 50_000, 475),
    Task("CartPole-v1", "ppo", 100_000, 475, "500 (100k)", FIVE_SEEDS),
    Task("CartPole-v1", "a2c", 200_000, 475, "500 (500k)"),
    Task("CartPole-v1", "impala", 200_000, 475),
    Task("Pendulum-v1", "sac", 15_000, -180, "-157 (20k)", FIVE_SEEDS),
    Task("Pendulum-v1", "td3", 20_000, -180, "-152 (20k)"),
    Task("Pendulum-v1", "ddpg", 20_000, -180, "-152 (20k)"),
    Task("Pendulum-v1", "ppo", 200_000, -180, "-172 (100k)"),
    Task("Acrobot-v1", "dqn", 100_000, -90, "-77 (100k)"),
    Task("Acrobot-v1", "c51", 100_000, -90, "-88 (500k)"),
    Task("Acrobot-v1", "qrdqn", 100_000, -90, "-69 (100k)"),
    Task("Acrobot-v1", "rainbow", 100_000, -90),
    Task("Acrobot-v1", "ppo", 200_000, -90, "-74 (1M)"),
    Task("MountainCar-v0", "dqn", 150_000, -115, "-101 (120k)"),
    Task("LunarLander-v3", "dqn", 300_000, 200, "154 (100k)"),
    Task("LunarLander-v3", "ppo", 300_000, 200, "242 (1M)"),
    Task(NO_VELOCITY, "r2d2", 100_000, 450),
    Task(NO_VELOCITY, "ppo", 150_000, 450, "500 (100k)", settings=RECURRENT),
    Task(NO_VELOCITY, "ppo", 300_000, 150, control=True),
    Task(CATCH, "dqn", 30_000, 0.95),
    Task(CATCH, "ppo", 60_000, 0.95),
    Task(CATCH, "ppo", 60_000, 0.95, settings=RECURRENT),
    Task("HalfCheetah-v5", "sac", 100_000, 4379, "9,535 (1M)", SEEDS[:1]),  # 90% of what peer_score.py measures
]
