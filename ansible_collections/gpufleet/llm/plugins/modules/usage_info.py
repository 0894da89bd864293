#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: usage_info
short_description: Sum the requests and tokens that a node's gateways have recorded
description:
  - Sums a gateway's usage files by day, key and model. That is done on the node, and only the sums are sent.
  - A gateway that was removed is included while its files are there. A node with no gateway returns no sums.
version_added: 0.4.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.reads
  - gpufleet.llm.options.usage
"""

EXAMPLES = r"""
- name: Sum November
  gpufleet.llm.usage_info:
    owner: prod
    since: "2026-11-01"
    until: "2026-11-30"
  register: november
"""

RETURN = r"""
usage:
  description: A sum for each fleet, day, key and model that had a request.
  returned: success
  type: list
  elements: dict
  contains:
    owner: {description: The gateway's fleet., type: str}
    day: {description: The day in UTC., type: str}
    key: {description: The key's name; null for requests with no valid key., type: str}
    model: {description: The model that served; null for listings and refusals., type: str}
    requests: {description: All requests., type: int}
    errors: {description: Those with a status of 400 or more., type: int}
    tokens_in: {description: The prompts' tokens as the servers counted them., type: int}
    tokens_out: {description: The answers' tokens., type: int}
    uncounted: {description: Requests that a model answered with no count of tokens., type: int}
damaged_lines:
  description: How many lines could not be read, and are in no sum.
  returned: success
  type: int
"""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import options_of
from ..module_utils._model.usage import UsageQuery


def main() -> None:
    module = NodeModule(options_of(UsageQuery))
    module.finish(module.ask("usage", module.args))


if __name__ == "__main__":
    main()
