"""Choosing from a cloud's catalogue. What was chosen stays chosen until the arguments that it came from change."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import Faults, suggest
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.flavor_choice import pick_flavor, summary
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.flavors import flavor_gpu
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.images import login_user, pick_image
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.quota import flavor_needs, refusal
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.volume_types import pick_volume_type
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import say

from .cloud import Cloud, Record, connected
from .openstack_inputs import GIB, Wishes
from .provider_base import present

Chosen = Mapping[str, Any]


def _flavor(cloud: Cloud, wishes: Wishes, chosen: Chosen) -> Record:
    if "flavor" in chosen and wishes.gpu and wishes.fallback and not wishes.flavor:
        with contextlib.suppress(SpecError):  # it stays for as long as the preference admits it
            return dict(pick_flavor([chosen["flavor"]], replace(wishes, default_flavor=None)))
    flavor = pick_flavor(cloud.flavors(), wishes)
    return present({name: flavor.get(name) for name in ("id", "name", "vcpus", "ram", "disk", "extra_specs")})


def _image(cloud: Cloud, wishes: Wishes, chosen: Chosen) -> Record:
    has = flavor_gpu(chosen["flavor"]) if "flavor" in chosen else None
    image = pick_image(cloud.images(), wishes.image, (has.vendor if has.gpu else "none") if has else None)
    least = max(image.get("min_disk") or 0, -(-(image.get("virtual_size") or 0) // 2**30))
    return present({"id": image["id"], "name": image["name"], "user": login_user(image), "least_gib": least})


def _storage(cloud: Cloud, wishes: Wishes, _: Chosen) -> Record:
    zones = cloud.zones("compute")
    if wishes.zone and wishes.zone not in zones:
        raise SpecError(
            [("zone", f'there is no available zone "{wishes.zone}". {suggest(wishes.zone, zones, "zones")}')]
        )
    if wishes.volume_id and not cloud.volume(wishes.volume_id):
        raise SpecError([("volume_id", f"this project has no volume with the id {wishes.volume_id}.")])
    zone = wishes.zone or (zones[0] if len(zones) == 1 else None)
    volume_type = pick_volume_type(cloud.volume_types(), zone, wishes.volume_type)
    # Cinder has zones of its own, which need not have Nova's names.
    return present({"type": volume_type, "zone": zone if zone in cloud.zones("block_storage") else None})


def _one(networks: Sequence[Record], name: str | None, path: str, noun: str) -> Record:
    found = [it for it in networks if name in (it["id"], it["name"])] if name else networks
    found = [it for it in found if it.get("is_default")] or found
    if len(found) == 1:
        return {"id": found[0]["id"], "name": found[0]["name"]}
    if found:
        problem = f"there are several {noun}s. Give one: " + ", ".join(f"{it['name']} ({it['id']})" for it in found)
    elif name:
        problem = f'there is no {noun} "{name}". {suggest(name, (it["name"] for it in networks), "networks")}'
    else:
        problem = f"this cloud has no {noun}. Give an existing network, and no floating IP."
    raise SpecError([(path, problem)])


def _networks(cloud: Cloud, wishes: Wishes, _: Chosen) -> Record:
    networks, found = cloud.networks(), {}
    if wishes.network:
        found["own"] = _one(networks, wishes.network, "network", "network")
    if wishes.floats or not wishes.network:
        external = [it for it in networks if it.get("is_router_external")]
        found["external"] = _one(external, wishes.external_network, "external_network", "external network")
    return found


# Each part, with the arguments that it comes from.
_PARTS: dict[str, tuple[Callable[[Cloud, Wishes, Chosen], Record], tuple[str, ...]]] = {
    "flavor": (_flavor, ("gpu", "flavor", "default_flavor", "fallback")),
    "image": (_image, ("image",)),
    "storage": (_storage, ("zone", "volume_type", "volume_id")),
    "networks": (_networks, ("network", "external_network", "floats")),
}


def boot_gib(wishes: Wishes, chosen: Chosen) -> int:
    return int(max(wishes.boot_size // GIB, chosen["image"]["least_gib"]))


def _volume_needs(wishes: Wishes, chosen: Chosen) -> dict[str, int]:
    sizes = [boot_gib(wishes, chosen), *[wishes.volume_size // GIB] * wishes.makes_volume]
    suffixes = ["", *([f"_{chosen['storage']['type']}"] if "type" in chosen["storage"] else [])]
    return {f"{name}{end}": it for end in suffixes for name, it in (("volumes", len(sizes)), ("gigabytes", sum(sizes)))}


def _quota_faults(
    cloud: Cloud, wishes: Wishes, chosen: Chosen, old: Wishes | None, had: Chosen
) -> Iterator[tuple[str, str]]:
    """Only what it needs beyond what it has."""

    def more(needs: Mapping[str, int], held: Mapping[str, int]) -> dict[str, int]:
        return {name: amount - held.get(name, 0) for name, amount in needs.items()}

    compute, storage = cloud.quota("compute"), cloud.quota("block_storage")
    if compute is None or storage is None:
        say("warning: the cloud does not show all of this project's quota, so a shortfall may show only later.")
    compute, storage = compute or {}, storage or {}
    needs = more(flavor_needs(compute, chosen["flavor"]), flavor_needs(compute, had["flavor"]) if old else {})
    if why := refusal(summary(chosen["flavor"]), compute, needs):
        yield "flavor" if wishes.flavor else "gpu", why
    if why := refusal(
        "its storage", storage, more(_volume_needs(wishes, chosen), _volume_needs(old, had) if old else {})
    ):
        yield "volume_size", why


def _change_faults(wishes: Wishes, old: Wishes | None) -> Iterator[tuple[str, str]]:
    if old is None and wishes.state == "shelved":
        yield "state", "a server must exist before it can be shelved. Create it as active first."
    if old and old.makes_volume and wishes.makes_volume and wishes.volume_size < old.volume_size:
        yield "volume_size", f"a volume cannot shrink, and this one has {old.volume_size // GIB} GiB."


def choose(wishes: Wishes, old: Wishes | None, had: Chosen) -> dict[str, Any]:
    """`had` is what was chosen for the `old` wishes."""
    if old and (old.cloud, old.region) != (wishes.cloud, wishes.region):
        old, had = None, {}

    def changed(*names: str) -> bool:
        return old is None or any(getattr(old, name) != getattr(wishes, name) for name in names)

    chosen, faults = dict(had), Faults(_change_faults(wishes, old))
    stale = [part for part, (_, names) in _PARTS.items() if changed(*names)]
    if stale or changed("boot_size", "volume_size"):
        with connected(wishes.cloud, wishes.region) as cloud:
            for part in stale:
                try:
                    chosen[part] = _PARTS[part][0](cloud, wishes, chosen)
                except SpecError as error:
                    faults += error.faults
            faults = faults or list(_quota_faults(cloud, wishes, chosen, old, had))
    if not faults and not (wishes.user or chosen["image"].get("user")):
        faults.append(("user", f"is required, as the image {chosen['image']['name']} does not say who logs in."))
    if faults:
        raise SpecError(faults)
    return chosen
