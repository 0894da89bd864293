#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: device_sync
short_description: Bring one server's cards to a wanted list
description:
  - Keeps the cards that still fit, detaches and attaches the difference in one restart, and verifies the result.
  - The rest of the server's spec, with its secrets, stays as it was last applied.
options:
  owner:
    description: The server's fleet.
    type: str
    required: true
  name:
    description: The server, such as C(chat-1).
    type: str
    required: true
  devices:
    description: The wanted cards, as in a SKU. An empty list or C(none) detaches all.
    type: raw
    required: true
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.changes
"""

EXAMPLES = r"""
- name: Give chat-1 a second card
  gpufleet.llm.device_sync:
    owner: prod
    name: chat-1
    devices:
      - {model: RTX 4090, count: 2}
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


def main() -> None:
    module = NodeModule(
        {
            "owner": {"type": "str", "required": True},
            "name": {"type": "str", "required": True},
            "devices": {"type": "raw", "required": True},
        }
    )
    module.finish_one(module.ask("sync_devices", module.args))


if __name__ == "__main__":
    main()
