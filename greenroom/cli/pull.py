"""`greenroom pull`: keeping a file as current as a learner's policy."""

from contextlib import closing
from pathlib import Path

from greenroom.common.errors import MalformedError, UsageError
from greenroom.common.rpc.protocol import Published
from greenroom.common.system.extras import require_extra
from greenroom.common.system.files import output_path, replacing_output
from greenroom.display.live import echo
from greenroom.inference.subscribe import watch

POLL_SECONDS = 0.5


def pull_policy(
    learner: str,
    out: Path,
    which: str,
    every_seconds: float | None,
    timeout: float | None,
    credentials: Path | None,
    allow_imports: bool,
) -> None:
    """Write the policy once or, with `every_seconds`, until the run has finished, waiting through restarts."""
    as_onnx = output_path(out).suffix.lower() == ".onnx"
    if as_onnx:
        require_extra("An ONNX file", "onnx")
    with closing(watch(learner, which, every_seconds or 0, timeout, credentials, lambda x: x)) as subscriber:
        written = -1
        last_problem = ""
        while True:
            was_finished = subscriber.run_finished
            if published := subscriber.wait_for(written + 1, POLL_SECONDS):
                content = _onnx(published, allow_imports) if as_onnx else published.data
                with replacing_output(out) as aside:
                    aside.write_bytes(content)
                echo(f"Wrote version {published.version:,} to {out}.")
                written = published.version
                last_problem = ""
            if every_seconds is None or (was_finished and written >= subscriber.version):
                return
            if (problem := subscriber.problem) and str(problem) != last_problem and not subscriber.run_finished:
                last_problem = str(problem)
                echo(f"{problem} Keeping version {written:,} meanwhile.")


def _onnx(published: Published, allow_imports: bool) -> bytes:
    from greenroom.common.rpc.sources import check_imports
    from greenroom.common.snapshots import Snapshot
    from greenroom.inference.onnx import to_onnx
    from greenroom.inference.policy import Built

    try:
        snapshot = Snapshot.decode(published.data)
    except MalformedError as error:
        raise UsageError(f"Cannot load the learner's policy: {error}.") from None
    check_imports(snapshot.info, allow_imports)
    return to_onnx(Built.of(snapshot)).content
