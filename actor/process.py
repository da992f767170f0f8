"""An actor as a process of its own."""

import traceback
from collections.abc import Callable

import torch

from greenroom.actor.network_link import NetworkLink
from greenroom.actor.worker import ActorOptions, work
from greenroom.common.errors import GreenroomError, RunError, UsageError


def run_actor(
    learner: str, options: ActorOptions, say: Callable[[str], None], patience_seconds: float | None = None
) -> None:
    """Act for the learner until its run is over. A failure is reported to the learner too, then raised."""
    torch.set_num_threads(1)  # a machine is filled with more actors, not with more threads
    link = NetworkLink(learner, say, patience_seconds)
    try:
        work(link, options, say)
    except Exception as error:
        text = str(error) if isinstance(error, GreenroomError) else f"The env failed.\n{traceback.format_exc().strip()}"
        bad_input = isinstance(error, UsageError)
        own_mistake = bad_input and options != ActorOptions()  # which is no reason to end the run
        link.leave("" if own_mistake else text, bad_input)
        raise (UsageError if bad_input else RunError)(text) from None
    except BaseException:
        link.leave()
        raise
    link.leave()
