"""Getting a snapshot from a policy file, a run folder or a live learner."""

import os
from pathlib import Path

from greenroom.common import run_files
from greenroom.common.errors import MalformedError, RunError, UsageError, printable
from greenroom.common.rpc.addresses import find_learner, is_address
from greenroom.common.rpc.client import Client
from greenroom.common.rpc.credentials import given_credentials
from greenroom.common.rpc.protocol import MAX_SNAPSHOT_BYTES
from greenroom.common.snapshots import Snapshot, SnapshotInfo

Source = str | os.PathLike[str]
_ADVICE = "Name a run folder, a policy file or a learner's HOST:PORT."


def find_snapshot(source: str, which: str, allow_imports: bool, credentials: Source | None) -> tuple[Snapshot, bool]:
    """The snapshot, and whether the env that it names may be imported: a run folder is taken to be the user's own."""
    path = Path(source).expanduser()
    best = run_files.is_best(which)
    try:
        is_live = is_address(source) or (find_learner(source) and not (path / run_files.POLICIES["last"]).exists())
        snapshot = Snapshot.decode(_download(source, best, credentials) if is_live else _read(path, which))
    except MalformedError as error:
        raise UsageError(f"Cannot load the policy from {source}: {error}.") from None
    check_imports(snapshot.info, allow_imports)
    return snapshot, allow_imports or path.is_dir()


def check_imports(info: SnapshotInfo, allow_imports: bool) -> None:
    encoder = info.policy.network.encoder
    if encoder and not allow_imports:
        raise UsageError(
            f"Loading this policy runs the code of its encoder, {printable(encoder)}. "
            "If you trust it, pass --allow-imports, or allow_imports=True to greenroom.load or follow."
        )


def _read(path: Path, which: str) -> bytes:
    if path.is_dir():
        saved = [file for name in (which, "last") if (file := path / run_files.POLICIES[name]).exists()]
        if not saved:
            raise UsageError(f"There is no policy in {path}. {_ADVICE}")
        path = saved[0]
    try:
        if path.stat().st_size > MAX_SNAPSHOT_BYTES or not path.is_file():
            raise MalformedError(f"it is not a file of at most {MAX_SNAPSHOT_BYTES:,} bytes")
        return path.read_bytes()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. {_ADVICE}") from None


def _download(learner: str, best: bool, credentials: Source | None) -> bytes:
    """Until there has been an evaluation, the best policy is the last."""
    with Client.find(learner, given_credentials(credentials)) as client:
        published = (best and client.snapshot(best=True)) or client.snapshot()
    if published is None:
        raise RunError(f"The learner at {learner} has no policy yet: it is waiting for its first actor.")
    return published.data
