"""Reading what a card is set to, and the range that it takes."""

from __future__ import annotations

import glob
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..._model.errors import GpufleetError
from ..._setup.settings import CardSettings, CardState
from ..host.commands import which
from ..probes.commands import run_together
from ..probes.nvidia_smi_output import parse_listing
from ..probes.pci import device_path
from ..probes.sysfs import read_text
from ..probes.values import amount, whole


def read_card(gpu: Mapping[str, Any], node: Mapping[str, Any]) -> CardState:
    """From the card's facts, and those of its node."""
    if gpu.get("problem") or gpu.get("vendor") not in ("nvidia", "amd") or not gpu.get("pci_address"):
        why = gpu.get("problem") or "only NVIDIA and AMD cards on the PCI bus have settings."
        raise GpufleetError(f"{gpu['id']} ({gpu.get('model')}) cannot be set: {why} Name the others in cards.")
    parts = [gpu, *(gpu.get("mig") or ())]
    ids = {part["id"] for part in parts}
    servers = (it for it in node["instances"] if any(device["id"] in ids for device in it.get("devices") or ()))
    users = [f"the server {it['owner']}/{it['name']}" for it in servers]
    users += [f"process {it['pid']}" for part in parts for it in part.get("processes") or ()]
    target = gpu["id"] if gpu["vendor"] == "nvidia" else device_path(gpu["pci_address"])
    return refreshed(CardState(gpu["id"], gpu["vendor"], gpu["model"], target, users=tuple(dict.fromkeys(users))))


def refreshed(card: CardState) -> CardState:
    return _nvidia(card) if card.vendor == "nvidia" else _amd(card)


def _amd(card: CardState) -> CardState:
    def watts(suffix: str) -> float | None:
        files = glob.glob(f"{glob.escape(card.target)}/hwmon/hwmon*/power1_cap{suffix}")
        microwatts = whole(read_text(files[0])) if files else None
        return None if microwatts is None else microwatts / 10**6

    return replace(
        card, now=CardSettings(watts("")), least_w=watts("_min"), most_w=watts("_max"), default_w=watts("_default")
    )


def _nvidia(card: CardState) -> CardState:
    smi = which("nvidia-smi") or "nvidia-smi"
    report, listing = run_together([[smi, "-i", card.target, "-q", "-x"], [smi, "-L"]], 120)
    if report.status != 0:
        raise GpufleetError(f"nvidia-smi cannot read {card}: {report.text.strip()[:300] or 'it does not answer'}")

    def said(*tags: str) -> str:
        # The card's own readings come before those of its module, which have the same tags.
        found = (re.search(f"<{tag}>([^<]*)<", report.text) for tag in tags)
        return next((it[1].strip() for it in found if it), "")

    modes, listed = {"Enabled": True, "Disabled": False}, parse_listing(listing.text).get(card.id)
    mig_on = modes.get(said("current_mig"))
    return replace(
        card,
        now=CardSettings(
            amount(said("requested_power_limit", "power_limit", "current_power_limit"), "W"),
            modes.get(said("persistence_mode")),
            None if mig_on is None else tuple(profile for __, profile in (listed.migs.values() if listed else ())),
        ),
        mig_on=bool(mig_on),
        mig_pending=modes.get(said("pending_mig"), mig_on) != mig_on,
        least_w=amount(said("min_power_limit"), "W"),
        most_w=amount(said("max_power_limit"), "W"),
        default_w=amount(said("default_power_limit"), "W"),
    )
