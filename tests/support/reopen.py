"""Resuming a run folder in this process, to look at what comes back."""

from contextlib import contextmanager
from pathlib import Path

from greenroom.display.live import PlainDisplay
from greenroom.learner.session import open_session


@contextmanager
def reopened(run_dir, **given):
    with (
        PlainDisplay() as display,
        open_session(given, Path(run_dir), True, display.show) as session,
        session.running(0, 1) as learner,
    ):
        session.restore()
        learner.run.checkpointer.adopt_settings()
        yield learner.run
