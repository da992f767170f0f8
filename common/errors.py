"""The errors that greenroom explains to its user, and how text from elsewhere is made safe to show."""


class GreenroomError(Exception):
    """An expected failure. The command line prints its message without a traceback."""

    exit_status = 1


class UsageError(GreenroomError, ValueError):
    """What the user asked for is wrong."""

    exit_status = 2


class RefusedError(UsageError):
    """A learner has turned the caller away."""


class RunError(GreenroomError, RuntimeError):
    """The run could not go on."""


class NoLearnerError(RunError):
    """No learner answered before the time-out."""


class DiskError(RunError):
    """A file of the run cannot be read or written. The run stops, and can be resumed."""

    def __init__(self, verb: str, path: object, error: OSError) -> None:
        super().__init__(
            f"Cannot {verb} {path}: {error.strerror}. What was saved before is intact: fix that, then --resume."
        )


class MalformedError(ValueError):
    """Bytes from a socket or a file are not what they claim to be."""


class NewerFormatError(MalformedError):
    def __init__(self, kind: str, found: str, known: int) -> None:
        super().__init__(f"it has {kind} format {printable(found, 20)}, and this greenroom reads {known}: upgrade it")


def printable(text: str, limit: int = 200, *, lines: bool = False) -> str:
    """Text from another process, shortened and without the control characters that a terminal would obey."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return "".join(c if c.isprintable() or (lines and c == "\n") else "?" for c in text)
