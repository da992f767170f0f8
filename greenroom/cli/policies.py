"""The commands that use a trained policy."""

import json
import os
from dataclasses import asdict

from greenroom import api
from greenroom.arguments import only_env_args, whole_number
from greenroom.cli import flags
from greenroom.cli.exit_output import redirect_output_at_exit
from greenroom.common.errors import printable
from greenroom.common.system.extras import require_extra
from greenroom.common.system.files import output_path, replacing_output
from greenroom.common.values import parse_assignments
from greenroom.display.live import echo

PULL_WAIT_SECONDS = 10.0


def evaluate(
    source: flags.Source,
    which: flags.Which = "best",
    episodes: flags.Episodes = "20",
    seed: flags.EpisodeSeed = "0",
    env: flags.OtherEnv = None,
    assignments: flags.EnvArgs = None,
    wrappers: flags.Wrappers = None,
    explore: flags.Explore = False,
    video: flags.Video = None,
    allow_imports: flags.AllowImports = False,
    credentials: flags.Credentials = None,
    as_json: flags.Json = False,
) -> None:
    """Play episodes with a trained policy, and report their returns."""
    env_args = only_env_args(parse_assignments(assignments or []), "evaluate")
    count = whole_number("--episodes", episodes, 1)
    first_seed = whole_number("--seed", seed)
    import torch

    torch.set_num_threads(1)
    if video:  # pygame then draws without a screen or a sound card
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    policy = api.load(source, which.lower(), allow_imports=allow_imports, credentials=credentials)
    scores = api.evaluate(
        policy, env, episodes=count, seed=first_seed, env_args=env_args, wrappers=wrappers, explore=explore, video=video
    )
    redirect_output_at_exit()
    if as_json:
        print(json.dumps(asdict(scores)))
        return
    text = f"Mean return {scores.mean_return:.6g}"
    text += " (95% interval {:.6g} to {:.6g})".format(*scores.interval) if scores.interval else ""
    text += f" over {scores.episodes} episode{'s' * (scores.episodes > 1)}"
    text += f", {scores.capped} of them cut off" if scores.capped else ""
    text += f", leaving out {scores.faults} with NaN or infinity" if scores.faults else ""
    echo(f"{text}.{f' Wrote {video}.' if video else ''}")
    for name, mean in scores.info.items():
        echo(f"Mean {printable(name)}: {mean:.6g}")


def export(
    source: flags.Source,
    out: flags.OnnxOut,
    which: flags.Which = "best",
    allow_imports: flags.AllowImports = False,
    credentials: flags.Credentials = None,
) -> None:
    """Write a policy as an ONNX model, checked against the original."""
    require_extra("Exporting", "onnx")
    output_path(out, ".onnx")
    from greenroom.inference.onnx import to_onnx

    policy = api.load(source, which.lower(), allow_imports=allow_imports, credentials=credentials)
    exported = to_onnx(policy._current())
    with replacing_output(out) as temporary:
        temporary.write_bytes(exported.content)
    heading = f"Wrote {out}, which agrees with the policy on {exported.checked_rows} random observations."
    echo("\n  ".join([heading, *exported.signature]))


def pull(
    learner: flags.Learner,
    out: flags.PullOut,
    watch: flags.WatchPolicy = False,
    which: flags.Which = "last",
    every: flags.Every = 1.0,
    wait: flags.FirstWait = None,
    allow_imports: flags.AllowImports = False,
    credentials: flags.Credentials = None,
) -> None:
    """Copy a live learner's policy to a file, which is replaced atomically."""
    from greenroom.cli.pull import pull_policy

    timeout = PULL_WAIT_SECONDS if wait is None and not watch else wait
    if timeout is None:
        echo(f"Waiting for a policy from {learner}.")
    pull_policy(learner, out, which.lower(), every if watch else None, timeout, credentials, allow_imports)
