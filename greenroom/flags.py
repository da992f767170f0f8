"""The arguments and options of the command line. Counts are text here, so that `100k` and `1e6` are understood."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option


def _option(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=text, show_default=False)


_ENV_FORMS = "A gymnasium id, package.module:Id or path/to/file.py:Name."
_LEARNER_FORMS = "HOST:PORT, or the run folder of a live learner."

Env = Annotated[str | None, Argument(metavar="ENV", help=_ENV_FORMS, show_default=False)]
Learner = Annotated[str, Argument(metavar="LEARNER", help=_LEARNER_FORMS)]
Source = Annotated[str, Argument(metavar="SOURCE", help="A run folder, a policy file or a learner's HOST:PORT.")]

Algo = Annotated[
    str | None,
    _option(
        "--algo", "NAME", "dqn, c51, qrdqn, rainbow, r2d2, sac, td3, ddpg, a2c, ppo or impala. Default: one that fits."
    ),
]
Actors = Annotated[
    str | None,
    _option("--actors", "N", "Actor processes; 0 acts in this process. Default: the cores less one, if useful."),
]
Steps = Annotated[str | None, _option("--steps", "N", "Env steps, over all actors. Default: the preset's, or 100k.")]
StopAtReturn = Annotated[str | None, _option("--stop-at-return", "R", "End the run when an evaluation reaches R.")]
Seed = Annotated[str | None, _option("--seed", "S", "Default: drawn at random, and recorded.")]
Device = Annotated[str | None, _option("--device", "D", "The learner's: auto (the default), cpu, cuda or cuda:N.")]
RunDir = Annotated[Path | None, _option("--run-dir", "DIR", "Where the run is kept. Default: a new folder in runs/.")]
Config = Annotated[Path | None, _option("--config", "FILE.toml", "Settings, such as a run's config.toml.")]
Set = Annotated[list[str] | None, _option("--set", "KEY=VALUE", "A setting, such as gamma=0.98. May be repeated.")]
Bind = Annotated[str | None, Option("--bind", metavar="HOST:PORT", help="Where the learner listens for gRPC.")]
DataPort = Annotated[int | None, _option("--data-port", "PORT", "Where it listens for ZMQ. Default: a free port.")]
Resume = Annotated[bool, Option("--resume", help="Continue the run in --run-dir, or start it if there is none.")]
Credentials = Annotated[
    Path | None, _option("--credentials", "FILE", "From `greenroom credentials`. Default: $GREENROOM_CREDENTIALS.")
]
CredentialsFolder = Annotated[Path, Argument(metavar="DIR", help="Where to write them.")]
Insecure = Annotated[
    bool, Option("--insecure", help="Use no credentials. Anyone who can reach the learner can then join its run.")
]

LearnerOption = Annotated[str, _option("--learner", "LEARNER", _LEARNER_FORMS)]
Envs = Annotated[str | None, _option("--envs", "N", "Envs to step together. Default: the run's envs_per_actor.")]
OtherEnv = Annotated[str | None, _option("--env", "ENV", "Build this env in place of the run's.")]
EnvArgs = Annotated[list[str] | None, _option("--set", "env_args.NAME=VALUE", "An argument for the env.")]
Wait = Annotated[
    float | None, _option("--wait", "SECONDS", "Give up after so long without the other side. Default: never.")
]

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Which = Annotated[str, Option("--which", metavar="best|last", help="The run's best policy, or its last.")]
Episodes = Annotated[str, Option("--episodes", metavar="N", help="Greedy episodes to play.")]
EpisodeSeed = Annotated[str, Option("--seed", metavar="S", help="Decides the episodes.")]
AllowImports = Annotated[bool, Option("--allow-imports", help="Run the env or encoder code that the policy names.")]
