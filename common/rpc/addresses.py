"""Where a learner is: `HOST:PORT`, or a run folder in which it has left its address."""

import ipaddress
import re
from dataclasses import dataclass
from pathlib import Path

from greenroom.common import run_files
from greenroom.common.errors import UsageError

_HOST_AND_PORT = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+):(\d{1,5})")


@dataclass(frozen=True)
class Address:
    host: str
    """An IPv6 host keeps its brackets."""
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _HOST_AND_PORT.fullmatch(text.strip())
        if not match or int(match[2]) > 65535:
            raise UsageError(f"{text!r} is not an address. Write HOST:PORT, such as 127.0.0.1:50051.")
        return cls(match[1], int(match[2]))

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"

    def reachable(self) -> "Address":
        """Where a client finds a server that is bound here."""
        return Address({"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host), self.port)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def is_address(text: str) -> bool:
    return bool(_HOST_AND_PORT.fullmatch(text.strip())) and not Path(text).exists()


def find_learner(learner: str) -> Address | None:
    """None for a run folder in which no learner is live."""
    if is_address(learner):
        return Address.parse(learner)
    try:
        return Address.parse((Path(learner).expanduser() / run_files.ADDRESS).read_text())
    except OSError:
        return None
