"""Telling the front end what is happening, while it happens."""

from __future__ import annotations


def advance(done: int, total: int | None) -> None:
    """Bytes of the present phase."""
