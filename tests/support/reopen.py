"""Resuming a run folder in this process, to look at what comes back."""

from contextlib import contextmanager
from pathlib import Path

from greenroom.display.live import PlainDisplay
from greenroom.learner.session import begin_lifetime


@contextmanager
def reopened(run_dir, **given):
    with begin_lifetime(given, Path(run_dir), True, PlainDisplay()) as lifetime, lifetime.running(0, 1) as learner:
        lifetime.restore()
        yield learner.job
