#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ollama_remediate
short_description: Bring an Ollama that has fallen back to the CPU onto the GPU
description:
  - Diagnoses as M(gpufleet.llm.ollama_info) does, and tries the least invasive repair first.
  - Each repair is verified by a new diagnosis. One that does not help is undone, and not repeated on the same evidence.
  - A container is created again with all else kept, and a unit gets a drop-in. A server that Compose or gpufleet
    owns is only restarted, and one that is healthy or whose backend is unknown is never touched.
  - It fails only if a repair could not be prepared or undone. See RV(servers[].outcome) for the rest.
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.doctor.treatment
attributes:
  check_mode: {description: 'Names the repairs that a real run would try, and changes nothing.', support: full}
  diff_mode: {description: 'Shows the repair that was kept, or in check mode the first to be tried.', support: full}
"""

EXAMPLES = r"""
- name: Repair one container, restarting Docker if need be
  gpufleet.llm.ollama_remediate:
    name: ollama
    allow_host_wide: true
  register: treated
  failed_when: treated.servers[0].outcome not in ['healthy', 'repaired']
"""

RETURN = r"""
servers:
  description: The servers, with the keys of M(gpufleet.llm.ollama_info) and these.
  returned: success
  type: list
  elements: dict
  contains:
    outcome:
      description:
        - V(healthy) and V(unknown) were left alone, V(advice) needs a person, and V(waiting) is being deployed.
        - V(not_helped) also stands for a repair that failed in an earlier run, and V(would_repair) is check mode's.
      type: str
      choices: [healthy, unknown, advice, waiting, would_repair, repaired, not_helped, failed]
    changed: {description: Whether it was restarted or changed., type: bool}
    notes: {description: 'What was tried or left, and why.', type: list, elements: str}
    before: {description: The diagnosis that led to the repair., type: dict, returned: when one was tried}
    error: {description: What went wrong., type: str, returned: when it failed}
report:
  description: The same as lines for a person.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import options_of
from ..module_utils._doctor.requests import RepairRequest


def main() -> None:
    module = NodeModule(options_of(RepairRequest))
    module.finish(module.ask("remediate", module.args))


if __name__ == "__main__":
    main()
