"""A gateway's certificate, from the files that the user keeps on its node."""

from __future__ import annotations

import base64
import calendar
import hashlib
import re
import time
from pathlib import Path
from typing import NamedTuple

from ..._model.errors import GpufleetError
from ..._model.gateway import GatewaySettings
from ..host.files import read_text


class Certificate(NamedTuple):
    pem: str  # with its private key

    @property
    def hash(self) -> str:
        return hashlib.sha256(self.pem.encode()).hexdigest()[:16]

    @property
    def expiry(self) -> int | None:
        """The standard library reads only a peer's certificate. In DER, its end is the second of two times in a row."""
        first = re.search(r"BEGIN CERTIFICATE-+([^-]*)", self.pem)
        moment = rb"(?:\x17\x0d\d{12}|\x18\x0f\d{14})Z"
        try:
            found = re.search(moment + b"(" + moment + b")", base64.b64decode(first[1] if first else ""))
            digits = found[1][2:-1].decode() if found else ""
            return calendar.timegm(time.strptime(f"20{digits}"[-14:], "%Y%m%d%H%M%S"))
        except ValueError:  # HAProxy will say what is wrong with it
            return None


def read_certificate(settings: GatewaySettings) -> Certificate | None:
    parts = []
    for option, path in (("certificate", settings.certificate), ("certificate_key", settings.certificate_key)):
        text = path and read_text(Path(path))
        if path and not text:
            raise GpufleetError(f"{option}: {path} is missing or empty on this node.")
        parts.append((text or "").lstrip("\ufeff").replace("\r\n", "\n").strip())
    joined = "\n".join(parts).strip()
    if joined and not ("BEGIN CERTIFICATE" in joined and "PRIVATE KEY" in joined):
        raise GpufleetError("certificate: TLS needs a PEM certificate and its private key. Give certificate_key too.")
    if "ENCRYPTED" in joined:
        raise GpufleetError("certificate_key: the key has a passphrase, which nobody could type at boot. Remove it.")
    return Certificate(f"{joined}\n") if joined else None


def is_renewed(settings: GatewaySettings, applied: str | None) -> bool:
    """Files that cannot be read renew nothing: the gateway has a copy of its own."""
    try:
        certificate = read_certificate(settings)
    except (GpufleetError, OSError):
        return False
    return certificate is not None and certificate.hash != applied
