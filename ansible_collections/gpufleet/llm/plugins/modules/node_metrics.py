#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node_metrics
short_description: Publish a node's cards and servers as Prometheus metrics
description:
  - Installs or removes C(gpufleet-metrics-read.timer), which reads the node into a file, and
    C(gpufleet-metrics.socket), which serves that file. The role C(monitoring) calls it.
version_added: 0.4.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.monitoring
attributes:
  check_mode: {description: 'Tells whether a real run would change anything, and changes nothing.', support: full}
  diff_mode: {description: Shows the units and the settings., support: full}
"""

EXAMPLES = r"""
- name: Let one Prometheus read the node
  gpufleet.llm.node_metrics:
    bind: private
    allow_from: [10.0.0.5]
  register: published
"""

RETURN = r"""
target:
  description: Where the metrics of the node and of its gateways are, for M(gpufleet.llm.prometheus); null if absent.
  returned: success
  type: dict
  sample: {name: gpu1, endpoint: "10.0.0.7:11402", gateways: ["10.0.0.7:11401"], network_id: 5f0c/4026531840}
"""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import options_of
from ..module_utils._model.monitoring import Exporter


def main() -> None:
    module = NodeModule(options_of(Exporter))
    module.finish(module.ask("node_metrics", module.args))


if __name__ == "__main__":
    main()
