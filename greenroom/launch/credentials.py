"""Making credentials."""

import datetime
import os
import secrets
from pathlib import Path

from greenroom.common.errors import UsageError
from greenroom.common.rpc.credentials import CERTIFICATE_NAME, Credentials, read_credentials

VALID_DAYS = 3650


def run_token() -> Credentials:
    """A token that keeps other users of this machine out of a run on loopback."""
    return Credentials(role="learner", token=secrets.token_urlsafe(32))


def write_credentials(folder: Path) -> dict[Path, bool]:
    """The three files, and whether each is new. None is ever replaced: missing ones are made from the learner's."""
    paths = {role: folder / f"{role}.json" for role in ("learner", "actor", "reader")}
    if not paths["learner"].exists() and any(path.exists() for path in paths.values()):
        raise UsageError(f"{folder} holds credentials, but not the learner's. Choose another folder.")
    learner = read_credentials(paths["learner"]) if paths["learner"].exists() else _new_learner()
    if learner.reader_token is None:
        raise UsageError(f"{paths['learner']} is not a learner's credentials. Choose another folder.")
    contents = {"learner": learner, "actor": learner.for_role("actor"), "reader": learner.for_role("reader")}
    new = {path: not path.exists() for path in paths.values()}
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for role, path in paths.items():
            if new[path]:
                with open(path, "x", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    file.write(contents[role].text())
    except OSError as error:
        raise UsageError(f"Cannot write credentials in {folder}: {error.strerror}. Choose another folder.") from None
    return new


def _new_learner() -> Credentials:
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    now = datetime.datetime.now(datetime.UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, CERTIFICATE_NAME)])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - datetime.timedelta(days=1))  # for machines whose clocks are behind
        .not_valid_after(now + datetime.timedelta(days=VALID_DAYS))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(CERTIFICATE_NAME)]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    return Credentials(
        role="learner",
        token=secrets.token_urlsafe(32),
        reader_token=secrets.token_urlsafe(32),
        certificate=certificate.public_bytes(pem).decode(),
        private_key=key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    )
