#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: instances
short_description: Converge a node's LLM servers in one trip
description:
  - Does for a list of servers what M(gpufleet.llm.instance) does for one.
  - Every download comes before any restart. A server that frees a card changes before the one that takes it,
    and servers that swap cards stop, start and roll back together.
  - Servers that can converge do, and then the module fails if any other could not.
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.changes
  - gpufleet.llm.options.instances
"""

EXAMPLES = r"""
- name: Swap two servers' cards
  gpufleet.llm.instances:
    owner: prod
    instances:
      - name: chat-1
        models: [llama3.1:8b]
        devices: [{id: GPU-5e1f}]
      - name: embed-1
        models: [nomic-embed-text]
        devices: [{id: GPU-77a0}]
"""

RETURN = r"""
instances:
  description: Each server afterwards, as M(gpufleet.llm.instance) returns it.
  returned: when the node was read
  type: list
  elements: dict
steps:
  description: What was done, or in check mode would be, in the form of a plan's steps.
  returned: when the node was read
  type: list
  elements: dict
  sample: [{action: attach, instance: chat-1, node: gpu1, device: GPU-5e1f}]
summary:
  description: The same in words, with any data that was deleted.
  returned: when the node was read
  type: list
  elements: str
errors:
  description: One message for each fault of the options, or for each server that did not converge.
  returned: always
  type: list
  elements: str
"""

from ..module_utils._ansible.module import instances


def main() -> None:
    instances()


if __name__ == "__main__":
    main()
