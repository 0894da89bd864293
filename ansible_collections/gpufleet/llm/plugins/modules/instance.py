#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: instance
short_description: Converge one LLM server
description:
  - Chooses cards and a port, fetches what is missing, starts the server and proves that its models load.
  - Cards that still fit stay bound. A change that fails is rolled back, and the previous server runs on.
  - The name is used as given. Avoid an owner whose fleet spec has C(prune) on.
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.changes
  - gpufleet.llm.options.instance
"""

EXAMPLES = r"""
- name: Serve a model on one RTX 4090
  gpufleet.llm.instance:
    owner: prod
    name: chat-1
    models: [llama3.1:8b]
    devices:
      - model: RTX 4090
  register: chat

- name: Remove it, and keep its models
  gpufleet.llm.instance:
    owner: prod
    name: chat-1
    state: absent
"""

RETURN = r"""
instance:
  description:
    - The server afterwards, with the keys that M(gpufleet.llm.instance_info) returns.
    - Also C(changed), C(steps), C(error), C(runtime_reason), and C(diagnosis) when it was not on the GPU.
  returned: when the node was read
  type: dict
url:
  description: Where the node reaches the server; null once it is removed.
  returned: when the node was read
  type: str
  sample: http://127.0.0.1:11500
devices:
  description: The cards that it holds.
  returned: when the node was read
  type: list
  elements: dict
  sample: [{id: GPU-5e1f, sharing: exclusive, memory_mib: 24564}]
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

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import instance_options


def main() -> None:
    module = NodeModule(instance_options())
    owner = module.args.pop("owner")
    module.finish_one(module.ask("converge", {"owner": owner, "instances": [module.args]}))


if __name__ == "__main__":
    main()
