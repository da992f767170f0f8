"""Where a learner is: `HOST:PORT`, or a run folder in which it has left its address."""

import errno
import ipaddress
import re
import socket
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from greenroom.common import run_files
from greenroom.common.errors import UsageError

PROBE_SECONDS = 1.0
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
    def pair(self) -> tuple[str, int]:
        """As the `socket` module takes it."""
        return self.host.strip("[]"), self.port

    @property
    def is_ipv6(self) -> bool:
        return self.host.startswith("[")

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host.strip("[]")).is_loopback
        except ValueError:
            return self.host == "localhost"

    @property
    def is_wildcard(self) -> bool:
        """gRPC listens on both IPv4 and IPv6 for either of these, so the learner's other sockets do too."""
        return self.host in ("0.0.0.0", "[::]")

    def resolve(self) -> list["Address"]:
        """The host's numeric addresses, IPv4 first. Raises `OSError` for a name that has none."""
        if self.host == "localhost":  # as gRPC has it, whatever the hosts file says
            return [Address("127.0.0.1", self.port), Address("[::1]", self.port)]
        found = socket.getaddrinfo(self.host.strip("[]"), self.port, type=socket.SOCK_STREAM)
        hosts = sorted(dict.fromkeys(str(entry[4][0]) for entry in found), key=lambda host: ":" in host)
        return [Address(f"[{host}]" if ":" in host else host, self.port) for host in hosts]

    def listening(self) -> "Address":
        """The first of the host's addresses that accepts a connection. gRPC tries them all, but ZMQ only one."""
        with suppress(OSError):
            addresses = self.resolve()
            if len(addresses) == 1:
                return addresses[0]
            for address in addresses:
                with suppress(OSError), socket.create_connection(address.pair, PROBE_SECONDS):
                    return address
        return self

    def bindable(self) -> "Address":
        """The first of the host's addresses that is local. Raises `OSError` if none is, or if the port is taken."""
        *others, last = self.resolve()
        for address in others:
            try:
                return address._try_bind()
            except OSError as error:
                if error.errno == errno.EADDRINUSE:
                    raise
        return last._try_bind()

    def reachable(self) -> "Address":
        """The address at which a local client reaches a server that is bound to this one."""
        return Address({"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host), self.port)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    def _try_bind(self) -> "Address":
        socket.create_server(self.pair, family=socket.AF_INET6 if self.is_ipv6 else socket.AF_INET).close()
        return self


def is_address(text: str) -> bool:
    return bool(_HOST_AND_PORT.fullmatch(text.strip())) and not Path(text).exists()


def absolute(learner: str) -> str:
    """The same learner, whatever an env later does to the working directory."""
    return learner if is_address(learner) else str(Path(learner).expanduser().absolute())


def find_learner(learner: str) -> Address | None:
    """None for a run folder in which no learner is live."""
    if is_address(learner):
        return Address.parse(learner)
    try:
        return Address.parse((Path(learner).expanduser() / run_files.ADDRESS).read_text())
    except OSError:
        return None
