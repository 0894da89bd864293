"""Device nodes are renumbered at boot, so a unit finds each server's cards again before the server may start."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

from ..._model.cards import Gpu
from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..._model.schema import evolve
from ..._render.unit import boot_unit_name, command_line, quote
from ..host import units
from ..machine import Machine
from ..probes.registry import read_cards
from .proposal import explain, lasting

DRIVER_PATIENCE_S = 90


def install_boot_unit(machine: Machine, revision: Revision) -> None:
    if not machine.runtimes[revision.runtime].names_device_nodes(revision) or os.geteuid() or not units.has_systemd():
        return
    from ..bundle import install_bundle

    root = machine.state.root
    if not str(root).isprintable():
        raise GpufleetError(f"gpufleet_state_dir: systemd cannot take {str(root)!r}. Rename it.")
    install_bundle(root / "core.zip")
    request = {"op": "boot", "settings": {"state_dir": str(root), "runtime": revision.runtime}}
    engine = "Wants=docker.service\nAfter=docker.service\n" if revision.runtime == "docker" else ""
    units.install(
        boot_unit_name(str(root), revision.runtime),
        f"[Unit]\nDescription=Find the cards of gpufleet's {revision.runtime} servers\n{engine}"
        f"After=systemd-modules-load.service nvidia-persistenced.service\nRequiresMountsFor={quote(str(root))}\n"
        f"ConditionPathExists={str(root / 'core.zip').replace('%', '%%')}\n\n"
        "[Service]\nType=oneshot\nRemainAfterExit=yes\n"
        f"ExecStart={command_line([sys.executable, str(root / 'core.zip'), json.dumps(request)])}\n\n"
        "[Install]\nWantedBy=multi-user.target\n",
    )


def with_todays_cards(revision: Revision, gpus: Sequence[Gpu]) -> Revision | None:
    """None while one of its cards is missing. What was declared about a card stays."""
    found = {gpu.id: lasting(gpu) for gpu in gpus if not gpu.problem}
    cards = []
    for card in revision.cards:
        today = found.get(card.id)
        if today is None and not card.declared:
            return None
        cards.append(evolve(card, index=today.index, device_nodes=today.device_nodes, mig=today.mig) if today else card)
    return evolve(revision, cards=tuple(cards))


def _bring_back(machine: Machine, revision: Revision) -> None:
    whole = machine.state.with_secrets(revision)
    if whole is None:
        raise GpufleetError(f"its files are gone from {machine.state.root}.")
    with machine.editing() as entries:
        entry = entries.get(revision.instance)
        if entry is None or entry.good is None or entry.good.generation != revision.generation:
            return
        machine.state.save(whole)
        entries[revision.instance] = evolve(entry, good=revision)
    machine.runtimes[revision.runtime].after_boot(whole)


def after_boot(machine: Machine, _args: Mapping[str, Any]) -> dict[str, Any]:
    runtime = machine.runtimes[machine.settings.runtime]
    good = (entry.good for entry in machine.entries().values() if entry.good)
    waiting = [
        revision for revision in good if revision.runtime == runtime.name and runtime.names_device_nodes(revision)
    ]
    errors, deadline = [], time.monotonic() + DRIVER_PATIENCE_S
    while waiting and time.monotonic() < deadline:
        gpus = read_cards().gpus
        resolved = [(revision, with_todays_cards(revision, gpus)) for revision in waiting]
        for today in filter(None, (today for __, today in resolved)):
            try:
                _bring_back(machine, today)
            except (GpufleetError, OSError) as error:
                errors.append(f"{today.instance}: {explain(error)}")
        waiting = [revision for revision, today in resolved if today is None]
        time.sleep(2 if waiting else 0)
    return {"errors": errors + [f"{it.instance} stays down: one of its cards is gone. Deploy again." for it in waiting]}
