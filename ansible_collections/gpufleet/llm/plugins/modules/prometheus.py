#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: prometheus
short_description: Give Prometheus a fleet's targets and rules
description:
  - Writes the targets, the scrape jobs, the rules and the dashboard into one folder.
  - With O(install) it also runs C(gpufleet-prometheus.service) on them, and leaves the system's service and
    configuration alone. The role C(monitoring) installs the package and calls this module.
version_added: 0.4.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.monitoring.prometheus
attributes:
  check_mode: {description: 'Tells whether a real run would change anything, and changes nothing.', support: full}
  diff_mode: {description: Shows each file that changes., support: full}
"""

EXAMPLES = r"""
- name: Tell the system's Prometheus of one node
  gpufleet.llm.prometheus:
    nodes: [{name: gpu1, endpoint: "10.0.0.7:11402"}]
    rules: "{{ lookup('ansible.builtin.file', 'rules.yml') }}"
    service: prometheus
"""

RETURN = r"""
url:
  description: Where the installed Prometheus answers on its host; null if there is none.
  returned: success
  type: str
  sample: http://127.0.0.1:9090
needs_package:
  description: In check mode, whether O(install) lacks the program C(prometheus).
  returned: success
  type: bool
"""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import options_of
from ..module_utils._model.monitoring import Prometheus


def main() -> None:
    module = NodeModule(options_of(Prometheus))
    module.finish(module.ask("prometheus", module.args))


if __name__ == "__main__":
    main()
