"""The difference between a server as it is and as it should be, in the words of a plan."""

from __future__ import annotations

from .._model.allocation import Seat
from .._model.facts import Holder
from .._model.orders import Step
from .._model.server import Server, spec_hash
from .devices import diff_devices


def protected(name: str) -> str:
    return f"{name} is protected. Apply it once with protect: false, then remove it."


def held_back(name: str, failed: str) -> str:
    return f"{name} was not removed, because {failed}, which may be its successor, cannot run."


def restart_reasons(owner: str, server: Server, old: Holder, seat: Seat) -> list[str]:
    """Why a new generation is needed, apart from its cards."""
    reasons = list(old.drift)
    if old.status == "dead" and server.state == "started":
        reasons.append("it is not running")
    if old.status == "stopped" and server.state == "started":
        reasons.append("it is to be started")
    if seat.takes_over and server.state == "started":
        reasons.append(f"it takes over from {seat.takes_over}")
    if old.spec_hash is None:
        changed = (old.cpus, old.memory_mib) != (seat.cpus, seat.memory_mib)
    else:
        changed = old.spec_hash != spec_hash(server, owner)
    if changed:
        reasons.append("its spec changed")
    if old.port not in (None, seat.port):
        reasons.append(f"its port becomes {seat.port}")
    return reasons


def renews(owner: str, server: Server, old: Holder, seat: Seat) -> bool:
    """Whether it needs a new generation."""
    diff = diff_devices(old.devices, seat.devices)
    return bool(diff.detach or diff.attach or restart_reasons(owner, server, old, seat))


def interrupts(owner: str, server: Server, old: Holder, seat: Seat) -> bool:
    return renews(owner, server, old, seat) or (server.state == "stopped" and old.status != "stopped")


def steps_for(owner: str, server: Server, old: Holder | None, seat: Seat) -> list[Step]:
    if old is None:
        return [Step("create", server.name, seat.node)]
    diff = diff_devices(old.devices, seat.devices)
    steps = [Step("detach", server.name, seat.node, binding.id) for binding in diff.detach]
    steps += [Step("attach", server.name, seat.node, binding.id) for binding in diff.attach]
    reasons = restart_reasons(owner, server, old, seat)
    if server.state == "stopped" and old.status != "stopped":
        reasons.append("it is to be stopped")
    if server.protect != old.protect:
        reasons.append(f"protect becomes {str(server.protect).lower()}")
    if reasons:
        steps.append(Step("update", server.name, seat.node, reason="; ".join(reasons)))
    return steps
