"""Numbers that must not repeat in a run, however often it is killed. Each is on disk before it is used."""

import secrets
from contextlib import suppress

from pydantic import NonNegativeInt

from greenroom.common import run_files
from greenroom.common.errors import MalformedError
from greenroom.common.record import Record
from greenroom.learner.persistence.checkpoints import CheckpointInfo
from greenroom.learner.persistence.run_folder import RunFolder

VERSIONS_PER_START = 10**10


class Reserved(Record):
    run_id: str
    starts: NonNegativeInt = 0
    envs: NonNegativeInt = 0


class Reservations:
    def __init__(self, folder: RunFolder, resumed: CheckpointInfo | None) -> None:
        self._folder, found = folder, Reserved(run_id=secrets.token_hex(6))
        with suppress(OSError, MalformedError):
            found = Reserved.parse((folder.path / run_files.RESERVED).read_bytes())
        self.run_id, self._envs = resumed.run_id if resumed else found.run_id, found.envs
        earlier_starts = max(found.starts, resumed.policy_version // VERSIONS_PER_START + 1 if resumed else 0)
        self.first_version = earlier_starts * VERSIONS_PER_START + 1
        self._starts = earlier_starts + 1
        self._found = found
        self.allot_envs(0)

    def release(self) -> None:
        """Undo a start that has used none of its numbers."""
        self._folder.write(run_files.RESERVED, self._found.model_dump_json())

    def allot_envs(self, count: int) -> int:
        """The first of so many new env indexes."""
        self._envs += count
        reserved = Reserved(run_id=self.run_id, starts=self._starts, envs=self._envs)
        self._folder.write(run_files.RESERVED, reserved.model_dump_json())
        return self._envs - count
