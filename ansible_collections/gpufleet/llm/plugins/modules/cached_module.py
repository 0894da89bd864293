#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cached_module
short_description: Private to gpu_facts and instances
description:
  - Sent in place of M(gpufleet.llm.gpu_facts) or M(gpufleet.llm.instances), to run it from the node's copy.
  - It may change in any release. Do not call it.
author: The gpufleet developers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Read the node
  gpufleet.llm.gpu_facts:
"""

RETURN = ""

from ansible.module_utils.basic import AnsibleModule

from ..module_utils._ansible.code_cache import run_cached


def main() -> None:
    run_cached()
    AnsibleModule({}).fail_json(msg="cached_module is private. Call gpu_facts or instances.")


if __name__ == "__main__":
    main()
