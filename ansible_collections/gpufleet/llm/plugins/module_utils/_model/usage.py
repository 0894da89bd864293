"""Which of a gateway's recorded requests are summed, and what each one adds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

from .kinds import NAME
from .schema import Faults, Integer, InvalidError, Text, describe, key

COUNTS = ("requests", "errors", "tokens_in", "tokens_out", "uncounted")
# A server answers these with no model at work, so they lack no count.
_WITHOUT_TOKENS = {f"/api/{it}" for it in ("show", "pull", "push", "create", "copy")} | {"/v1/messages/count_tokens"}
_CUT_SHORT = (499, 502)  # the client left; the answer broke off


class Day(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        try:
            return date.fromisoformat(str(value).strip()).isoformat()
        except ValueError:
            raise InvalidError(f"expected a day such as 2026-12-31, got {describe(value)}.") from None


@dataclass(frozen=True)
class UsageQuery:
    owner: str | None = key(NAME, "Only the gateway of this fleet.")
    since: str | None = key(Day(), "The first day, in UTC, such as 2026-12-01.")
    until: str | None = key(Day(), "The last day, which is included.")
    days: int | None = key(Integer(1, 36500), "Instead of those, only this many days, of which today is the last.")

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.days and (self.since or self.until):
            yield "days", "cannot be given with since or until."
        if self.since and self.until and self.until < self.since:
            yield "until", f"is before since, {self.since}."

    def covers(self, day: str, today: date) -> bool:
        since = (today - timedelta(self.days - 1)).isoformat() if self.days else self.since
        return (since or day) <= day <= (self.until or day)


def counts_of(line: Mapping[str, Any]) -> tuple[int, ...]:
    """In the order of COUNTS. Raises KeyError or TypeError for what is no line of a gateway."""
    status, tokens_in, tokens_out = line["status"], line["tokens_in"], line["tokens_out"]
    if not (isinstance(tokens_in or 0, int) and isinstance(tokens_out or 0, int)):
        raise TypeError
    uncounted = (
        tokens_in is None
        and tokens_out is None
        and line["server"] is not None
        and (status < 300 or (status in _CUT_SHORT and line["first_byte_ms"] is not None))
        and line["method"] == "POST"
        and line["path"] not in _WITHOUT_TOKENS
    )
    return 1, status >= 400, tokens_in or 0, tokens_out or 0, uncounted
