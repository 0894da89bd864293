#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_facts
short_description: Read a node's cards, and what runs on them
description:
  - Reads NVIDIA cards through NVML or C(nvidia-smi), AMD cards through sysfs, and driverless cards from the PCI bus.
  - A value that a card does not report is null. A card that is broken or hangs is listed with a C(problem).
  - A list of these facts is what the P(gpufleet.llm.plan#filter) filter takes.
  - Outside check mode it leaves a compiled copy of its code in C(~/.cache/gpufleet), which later tasks run from.
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.reads
  - gpufleet.llm.options.facts
"""

EXAMPLES = r"""
- name: Read the node
  gpufleet.llm.gpu_facts:

- name: Show its cards
  ansible.builtin.debug:
    var: ansible_facts.gpufleet_node.gpus
"""

RETURN = r"""
ansible_facts:
  description: The facts.
  returned: success
  type: dict
  contains:
    gpufleet_node:
      description: The node.
      type: dict
      contains:
        name: {description: Its name., type: str}
        reachable: {description: Always true here., type: bool}
        labels: {description: Its labels., type: dict}
        cpus: {description: Its cores., type: int}
        memory_mib: {description: Its memory., type: int}
        read_at: {description: 'When it was read, in epoch seconds.', type: int}
        disk_mib: {description: The size of the file system of its state folder., type: int}
        cpu_power_w: {description: 'What its processors draw, from RAPL or hwmon.', type: float}
        gpus: {description: Its cards., type: list, elements: dict}
        instances:
          description: Servers of every owner, and with C(foreign) true whatever else holds a card or a port.
          type: list
          elements: dict
        predecessors: {description: Servers that still serve beside their successors., type: list, elements: dict}
        listening: {description: The TCP ports in use., type: list, elements: int}
        addresses: {description: 'Its C(private), C(docker) and C(outside) addresses, where it has them.', type: dict}
        network_id: {description: Equal for hosts that share a loopback interface., type: str}
        gateways: {description: 'Each gateway with its owner, url, routes and drift.', type: list, elements: dict}
        models: {description: The shapes of the models of O(estimate)., type: dict}
        unread_models: {description: Why the others of them could not be read., type: dict}
        state_dir: {description: The folder of its ledger., type: str}
        runtimes: {description: 'Which runtimes cannot be used and why, and what they lack for O(skus).', type: dict}
        stored:
          description: The models, volumes and copies that gpufleet keeps on it, with the servers that use each.
          type: list
          elements: dict
        lacking: {description: Keys of the models of O(skus) that it would have to fetch., type: list, elements: str}
        untidy: {description: 'Whether its records need a converge, though no server does.', type: bool}
"""

from ..module_utils._ansible.module import gpu_facts


def main() -> None:
    gpu_facts()


if __name__ == "__main__":
    main()
