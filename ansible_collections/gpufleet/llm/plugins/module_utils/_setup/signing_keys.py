"""Picking trusted keys out of an OpenPGP key file (RFC 4880), on a node that may have no gpg."""

from __future__ import annotations

import base64
import binascii
import hashlib
import re
import textwrap
from collections.abc import Collection, Iterator

from .._model.errors import GpufleetError

_PRIMARY_KEY = 6
_BLOCK = re.compile(rb"(?s)-----BEGIN PGP PUBLIC KEY BLOCK-----(.*?)-----END PGP PUBLIC KEY BLOCK-----")


def _unarmoured(data: bytes) -> bytes:
    blocks = _BLOCK.findall(data)
    lines = ([line.strip() for line in block.splitlines() if b":" not in line] for block in blocks)
    bodies = (b"".join(line for line in block if not re.fullmatch(rb"=.{4}", line)) for block in lines)
    return b"".join(map(base64.b64decode, bodies)) if blocks else data


def _packets(data: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """(tag, body, the whole packet)"""
    at = 0
    while at < len(data):
        head, first = data[at], data[at + 1]
        tag = head & 0x3F if head & 0x40 else head >> 2 & 0x0F
        if not head & 0x80 or (224 <= first < 255 if head & 0x40 else head & 3 == 3):
            raise ValueError("not a packet of known length")
        if not head & 0x40:
            start = at + 1 + (1 << (head & 3))
            size = int.from_bytes(data[at + 1 : start], "big")
        elif first < 192:
            start, size = at + 2, first
        elif first < 224:
            start, size = at + 3, ((first - 192) << 8) + data[at + 2] + 192
        else:
            start, size = at + 6, int.from_bytes(data[at + 2 : at + 6], "big")
        if start + size > len(data):
            raise ValueError("cut short")
        yield tag, data[start : start + size], data[at : start + size]
        at = start + size


def keys_in(data: bytes) -> dict[str, bytes]:
    """Each primary key with its packets, by fingerprint; none for what is no key file."""
    keys: dict[str, bytes] = {}
    fingerprint = ""
    try:
        for tag, body, packet in _packets(_unarmoured(data)):
            if tag == _PRIMARY_KEY:
                framed = b"\x99" + len(body).to_bytes(2, "big") + body
                fingerprint = hashlib.sha1(framed, usedforsecurity=False).hexdigest().upper()
            if fingerprint:
                keys[fingerprint] = keys.get(fingerprint, b"") + packet
    except (ValueError, IndexError, OverflowError, binascii.Error):
        return {}
    return keys


def _armoured(packets: bytes) -> str:
    crc = 0xB704CE
    for byte in packets:
        crc ^= byte << 16
        for __ in range(8):
            crc = (crc << 1) ^ (0x1864CFB if crc & 0x800000 else 0)
    body = "\n".join(textwrap.wrap(base64.b64encode(packets).decode(), 64))
    check = base64.b64encode(crc.to_bytes(3, "big")).decode()
    return f"-----BEGIN PGP PUBLIC KEY BLOCK-----\n\n{body}\n={check}\n-----END PGP PUBLIC KEY BLOCK-----\n"


def normal(fingerprints: Collection[str]) -> set[str]:
    return {fingerprint.replace(" ", "").upper() for fingerprint in fingerprints}


def trusted_part(data: bytes, fingerprints: Collection[str], url: str) -> str:
    """The trusted keys alone: the package manager would accept any other that came along in the file."""
    keys, trusted = keys_in(data), normal(fingerprints)
    if not keys:
        raise GpufleetError(f"{url} is not an OpenPGP public key. Check the mirror's URL, and any proxy.")
    if trusted.isdisjoint(keys):
        raise GpufleetError(
            f"The key at {url} has the fingerprint {', '.join(keys)}, not {' or '.join(sorted(trusted))}. "
            "If the mirror's owner or the vendor confirms it, add it to gpufleet_trusted_keys."
        )
    return _armoured(b"".join(packets for fingerprint, packets in keys.items() if fingerprint in trusted))
