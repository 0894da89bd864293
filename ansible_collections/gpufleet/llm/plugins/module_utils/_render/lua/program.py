"""The gateway's Lua as one file. Its parts are Python literals because Ansible sends a node nothing else."""

from __future__ import annotations

from . import (
    balancing,
    bodies,
    channels,
    fleet,
    health,
    http_text,
    inference,
    intake,
    json_text,
    limits,
    links,
    listings,
    management,
    metrics,
    relay,
    replies,
    requests,
    service,
    usage,
)

TABLE, USAGE = "table.json", "usage"
MOST_ATTEMPTS = 12
BUFFER = 64 * 1024  # HAProxy copies a whole one for each request that it may retry
# Each part sees those before it. Its code runs undisturbed until it waits for something.
_PARTS = {
    "json": json_text.SOURCE,
    "http": http_text.SOURCE,
    "channels": channels.SOURCE,
    "links": links.SOURCE,
    "health": health.SOURCE,
    "fleet": fleet.SOURCE,
    "intake": intake.SOURCE,
    "bodies": bodies.SOURCE,
    "balancing": balancing.SOURCE,
    "limits": limits.SOURCE,
    "usage": usage.SOURCE,
    "metrics": metrics.SOURCE,
    "replies": replies.SOURCE,
    "requests": requests.SOURCE,
    "relay": relay.SOURCE,
    "listings": listings.SOURCE,
    "inference": inference.SOURCE,
    "management": management.SOURCE,
    "service": service.SOURCE,
}
_CONSTANTS = {"TABLE": TABLE, "USAGE": USAGE, "MOST_ATTEMPTS": MOST_ATTEMPTS, "BUFFER": BUFFER}
PROGRAM = "".join(
    [
        *(f"local {name} = {value!r}\n" for name, value in _CONSTANTS.items()),
        *(f"\nlocal {name} = (function(){source}end)()\n" for name, source in _PARTS.items()),
    ]
)
