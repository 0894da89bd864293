"""What the playbooks take from an inventory, and the slips that it can have."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ansible import context
from ansible.errors import AnsibleError
from ansible.inventory.manager import InventoryManager
from ansible.parsing.dataloader import DataLoader

from ...module_utils._model.errors import SpecError
from ...module_utils._model.facts import Node
from .._plan.requests.reading import misplaced, read_fleet, read_nodes

Variables = Mapping[str, Any]


def checked_hosts(pattern: Any, groups: Mapping[str, Sequence[str]]) -> Any:
    """Ansible would pass over a play that has no hosts, and report success."""
    options = context.CLIARGS
    if any(options.get(name) for name in ("syntax", "listtasks", "listtags")):
        return pattern
    inventory = InventoryManager(DataLoader(), parse=False)
    for group, hosts in groups.items():
        inventory.add_group(group)
        for host in hosts:
            inventory.add_host(host, group=group)
    matching, everyone = inventory.get_hosts(pattern), ", ".join(groups["all"][:20])
    if not matching and not everyone:
        raise AnsibleError("There is no inventory, or it has no hosts. Give one with -i inventory.yml.")
    if not matching:
        raise AnsibleError(f"No host matches gpufleet_hosts={pattern}. The inventory has {everyone}.")
    # In a larger playbook, a limit may well be meant for its other plays.
    if options.get("subset") and all(name.startswith("gpufleet.llm.") for name in options["args"]):
        inventory.subset(options["subset"])
        if not inventory.get_hosts(pattern):
            raise AnsibleError(f"--limit leaves no host of gpufleet_hosts={pattern}.")
    return pattern


def spec_faults(spec: Any, owners: Sequence[str], variables: Variables) -> list[str]:
    """`owners` has each host's fleet name in the inventory; empty where it has none."""
    fleets = sorted({str(owner) or "none" for owner in owners})
    if len(fleets) > 1:
        return [
            f"The hosts have different fleets ({', '.join(fleets)}). Name one's hosts with -e gpufleet_hosts=GROUP."
        ]
    if beside := misplaced(spec, variables, "skus", "instances"):
        return SpecError(beside).lines
    try:
        read_fleet(spec)
    except SpecError as error:
        return error.lines
    return []


def nodes_of(everyone: Sequence[str], facts: Sequence[Variables], hosts: Variables) -> tuple[Node, ...]:
    """What runs on a host that is down, or outside --limit, is unknown. Where it stands is in the inventory."""
    read = {node["name"] for node in facts}
    unread = [
        {"name": name, "reachable": False, "labels": hosts[name].get("gpufleet_labels")}
        for name in everyone
        if name not in read
    ]
    return read_nodes([*facts, *unread])
