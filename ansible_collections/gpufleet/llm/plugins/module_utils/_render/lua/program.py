"""The gateway's Lua as one file. Its parts are Python literals because Ansible sends a node nothing else."""

from __future__ import annotations

from . import (
    balancing,
    bodies,
    fleet,
    health,
    json_text,
    limits,
    links,
    listings,
    management,
    metrics,
    relay,
    replies,
    service,
    usage,
)

TABLE, USAGE = "table.json", "usage"
# Each part sees those before it. Its code runs undisturbed until it waits for something.
_PARTS = {
    "json": json_text.SOURCE,
    "links": links.SOURCE,
    "health": health.SOURCE,
    "fleet": fleet.SOURCE,
    "bodies": bodies.SOURCE,
    "balancing": balancing.SOURCE,
    "limits": limits.SOURCE,
    "usage": usage.SOURCE,
    "metrics": metrics.SOURCE,
    "replies": replies.SOURCE,
    "relay": relay.SOURCE,
    "listings": listings.SOURCE,
    "management": management.SOURCE,
    "service": service.SOURCE,
}
PROGRAM = f'local TABLE, USAGE = "{TABLE}", "{USAGE}"\n' + "".join(
    f"\nlocal {name} = (function(){source}end)()\n" for name, source in _PARTS.items()
)
