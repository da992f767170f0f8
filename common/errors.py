"""The errors that greenroom explains to its user, and how text from elsewhere is made safe to show."""


class GreenroomError(Exception):
    """A failure whose message says all there is to say: the command line prints it without a traceback."""

    exit_status = 1


class UsageError(GreenroomError, ValueError):
    """What the user asked for is wrong."""

    exit_status = 2


class RunError(GreenroomError, RuntimeError):
    """The run could not go on."""


class MalformedError(ValueError):
    """Bytes from a socket or a file are not what they claim to be."""


def printable(text: str, limit: int = 200, *, lines: bool = False) -> str:
    """Text from another process, shortened and without the control characters that a terminal would obey."""
    if len(text) > limit:
        text = f"{text[: limit // 2]} ... {text[-limit // 2 :]}"
    return "".join(c if c.isprintable() or (lines and c == "\n") else "?" for c in text)
