"""Credentials files: the certificate that authenticates a learner, and the tokens that authenticate its clients."""

import os
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, model_validator

from greenroom.common.errors import MalformedError, UsageError
from greenroom.common.record import Record

VARIABLE = "GREENROOM_CREDENTIALS"
CERTIFICATE_NAME = "greenroom-learner"
"""Clients pin the learner's certificate, so this name stands in for whatever host it runs on."""
MAX_FILE_BYTES = 1 << 16

Role = Literal["learner", "actor", "reader"]
Token = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{16,256}$")]


class Credentials(Record):
    greenroom_credentials: Literal[1] = 1
    role: Role
    token: Token = Field(repr=False)
    """In the learner's file, the actors' token."""
    certificate: str | None = None
    """The learner's. A run's own token, for loopback, has none."""
    private_key: str | None = Field(default=None, repr=False)
    reader_token: Token | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _has_private_key(self) -> "Credentials":
        if self.role == "learner" and self.certificate is not None and not self.private_key:
            raise ValueError("a learner's certificate needs its private key")
        return self

    def for_role(self, role: Literal["actor", "reader"]) -> "Credentials":
        """The credentials that go into an actor's or a reader's file."""
        token = self.token if role == "actor" else self.reader_token or ""
        return Credentials(role=role, token=token, certificate=self.certificate)

    def text(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True) + "\n"


def read_credentials(path: Path) -> Credentials:
    advice = "Name one of the files that `greenroom credentials DIR` writes."
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(MAX_FILE_BYTES)
        return Credentials.parse(data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise UsageError(f"Cannot read the credentials {path}: {error.strerror}. {advice}") from None
    except (MalformedError, UnicodeDecodeError):  # whose message could quote a secret
        raise UsageError(f"{path} is not a credentials file that this greenroom can read. {advice}") from None


def given_credentials(path: str | os.PathLike[str] | None) -> Credentials | None:
    """The credentials in the file that the user named, or else in that of $GREENROOM_CREDENTIALS."""
    chosen = path or os.environ.get(VARIABLE)
    return read_credentials(Path(chosen)) if chosen else None
