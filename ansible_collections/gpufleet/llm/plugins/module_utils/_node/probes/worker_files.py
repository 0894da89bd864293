"""Read files that a GPU driver serves. Runs in isolation."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator


def read(paths: dict[str, str]) -> Iterator[tuple[str, str]]:
    for key, path in paths.items():
        try:
            with open(path, "rb") as file:
                text = file.read().decode(errors="replace").strip()
        except OSError:  # not on this kernel, not on this card, or the card is asleep
            continue
        yield key, text
