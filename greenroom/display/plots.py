"""`greenroom plot`: learning curves, with the runs that differ only in their seed drawn as one."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from greenroom.common import run_files
from greenroom.common.errors import UsageError, printable
from greenroom.common.run_files import read_metrics
from greenroom.common.spaces import Array
from greenroom.common.system.extras import require_extra
from greenroom.common.system.files import output_path, replacing_output
from greenroom.common.values import read_config
from greenroom.display.live import echo
from greenroom.inference.bootstrap import bootstrap_interval

GRID_POINTS = 200
PANELS_IN_A_ROW = 3
MOST_DIFFERENCES_NAMED = 4
X_LABELS = {"steps": "env steps", "seconds": "seconds"}
Y_LABELS = {"eval": "evaluation return", "train": "training return"}


class Curve(NamedTuple):
    settings: dict[str, Any]
    """All but the seed, with the number of local actors where the run has recorded it."""
    x: Array
    y: Array


def plot(folders: Sequence[Path], out: Path, x: str, y: str | None) -> None:
    """Without `y`, it shows evaluations if every run has some."""
    require_extra("A plot", "plot")
    from matplotlib.figure import Figure

    if x not in X_LABELS or y not in (None, *Y_LABELS):
        raise UsageError("--x should be steps or seconds, and --y should be eval or train.")
    output_path(out, ".png", ".svg", ".pdf")
    runs = find_runs(folders)
    y = y or ("eval" if all(any(read_metrics(run, "eval_return")) for run in runs) else "train")
    curves = {run: read_curve(run, x, y) for run in runs}
    for run in (run for run, curve in curves.items() if not len(curve.x)):
        echo(f"{run} has no {Y_LABELS[y]} yet, and is left out.")
    groups = grouped([curve for curve in curves.values() if len(curve.x)])
    if not groups:
        raise UsageError(f"There is no {Y_LABELS[y]} to draw.")

    envs = list(dict.fromkeys(str(group[0].settings.get("env")) for group in groups))
    columns, rows = min(len(envs), PANELS_IN_A_ROW), math.ceil(len(envs) / PANELS_IN_A_ROW)
    figure = Figure(figsize=(max(7, 5 * columns), 4.2 * rows), layout="constrained")
    for index, env in enumerate(envs):
        axes = figure.add_subplot(rows, columns, index + 1, xlabel=X_LABELS[x], ylabel=Y_LABELS[y])
        here = [group for group in groups if str(group[0].settings.get("env")) == env]
        for number, group in enumerate(here):
            _draw(axes, group, f"C{number}", _as_text(label(group, here)))
        axes.set_title(_as_text(env.rpartition("/")[2] if ".py:" in env else env))
        axes.grid(alpha=0.25)
        axes.legend(fontsize="small")
    with replacing_output(out) as aside:
        figure.savefig(aside, dpi=110)
    echo(f"Wrote {out}: {sum(map(len, groups))} of {len(runs)} runs. A band is the mean's 95% bootstrap interval.")


def find_runs(folders: Sequence[Path]) -> list[Path]:
    """Each folder is a run, or holds runs."""
    runs: dict[Path, Path] = {}
    for folder in (path.expanduser() for path in folders):
        files = list(folder.glob(run_files.METRICS)) or sorted(folder.glob(f"*/{run_files.METRICS}"))
        if not files and (len(folders) == 1 or not folder.is_file()):  # `runs/*` may take in an earlier plot
            raise UsageError(f"There is no {run_files.METRICS} in {folder}. Name run folders, or a folder of them.")
        runs |= {file.parent.resolve(): file.parent for file in files}
    return list(runs.values())


def read_curve(run: Path, x: str, y: str) -> Curve:
    settings = read_config(run / run_files.CONFIG)
    settings.pop("seed", None)
    settings |= {f"env_args.{key}": value for key, value in dict(settings.pop("env_args", {})).items()}
    with suppress(OSError, ValueError, LookupError, TypeError):
        settings["actors"] = json.loads((run / run_files.SUMMARY).read_bytes())["actors"]
    steps = "eval_env_steps" if y == "eval" else "env_steps"
    place = "seconds" if x == "seconds" else steps
    try:
        points = np.array([(line[place], line[f"{y}_return"]) for line in read_metrics(run, f"{y}_return")], float)
    except (OSError, LookupError, ValueError, TypeError):
        raise UsageError(f"{run / run_files.METRICS} is not a greenroom run's metrics.") from None
    points = points.reshape(-1, 2)
    return Curve(settings, *points[np.argsort(points[:, 0], kind="stable")].T)


def grouped(curves: Sequence[Curve]) -> list[list[Curve]]:
    groups: list[list[Curve]] = []
    for curve in sorted(curves, key=lambda curve: "actors" not in curve.settings):
        group = next((x for x in groups if x[0].settings in (curve.settings, _with_actors_of(x[0], curve))), None)
        if group is None:
            groups.append(group := [])
        group.append(curve)
    return groups


def label(group: list[Curve], groups: list[list[Curve]]) -> str:
    """The algorithm, with the settings that tell this group from others that use it."""
    own = group[0].settings
    rivals = [other[0].settings for other in groups if other[0].settings.get("algo") == own.get("algo")]
    keys = [key for key in own if any(rival.get(key) != own[key] for rival in rivals)][:MOST_DIFFERENCES_NAMED]
    name = ", ".join([str(own.get("algo")).rpartition(":")[2], *(f"{key}={str(own[key])[-30:]}" for key in keys)])
    return f"{name} ({len(group)} runs)" if len(group) > 1 else name


def mean_with_band(group: list[Curve]) -> tuple[Array, Array, Array, Array]:
    """The places, the mean and its interval, over the stretch that every run covers."""
    start, end = max(curve.x[0] for curve in group), min(curve.x[-1] for curve in group)
    grid = np.linspace(start, max(start, end), GRID_POINTS)
    values = np.stack([np.interp(grid, curve.x, curve.y) for curve in group])
    return grid, values.mean(0), *bootstrap_interval(values)


def _with_actors_of(other: Curve, curve: Curve) -> dict[str, Any]:
    """A run that is still going has not recorded its actors yet."""
    return {"actors": other.settings.get("actors")} | curve.settings


def _draw(axes: Any, group: list[Curve], colour: str, name: str) -> None:
    if len(group) == 1:
        axes.plot(group[0].x, group[0].y, color=colour, label=name, marker="." if len(group[0].x) < 30 else None)
        return
    for curve in group:
        axes.plot(curve.x, curve.y, color=colour, linewidth=0.5, alpha=0.35)
    grid, mean, low, high = mean_with_band(group)
    axes.fill_between(grid, low, high, color=colour, alpha=0.2, linewidth=0)
    axes.plot(grid, mean, color=colour, label=name, linewidth=2, marker="o" if grid[0] == grid[-1] else None)


def _as_text(text: str) -> str:
    """matplotlib would take a pair of dollars for a formula."""
    return printable(text, 120).replace("$", r"\$")
