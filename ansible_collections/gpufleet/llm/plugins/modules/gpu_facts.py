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
version_added: 0.1.0
author: The gpufleet developers
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.reads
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
        gpus: {description: Its cards., type: list, elements: dict}
        instances:
          description: Servers of every owner, and with C(foreign) true whatever else holds a card or a port.
          type: list
          elements: dict
        listening: {description: The TCP ports in use., type: list, elements: int}
        state_dir: {description: The folder of its ledger., type: str}
"""

from ..module_utils._ansible.module import NodeModule


def main() -> None:
    module = NodeModule({})
    answer = module.ask("facts", {})
    if "facts" in answer:
        answer["ansible_facts"] = {"gpufleet_node": answer.pop("facts")}
    module.finish(answer)


if __name__ == "__main__":
    main()
