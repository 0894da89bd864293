#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: ollama_watchdog
short_description: Install a timer that keeps Ollama on the GPU
description:
  - Installs or removes C(gpufleet-watchdog.timer), which does what M(gpufleet.llm.ollama_remediate) does,
    with back-off and a limit on attempts, and writes Prometheus metrics. The role C(watchdog) calls it.
version_added: 0.1.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.doctor.watchdog
attributes:
  check_mode: {description: 'Tells whether a real run would change anything, and changes nothing.', support: full}
  diff_mode: {description: Shows the units and the settings., support: full}
"""

EXAMPLES = r"""
- name: Check every minute, and only report
  gpufleet.llm.ollama_watchdog:
    interval: 60
    repair: false
"""

RETURN = ""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import options_of
from ..module_utils._doctor.requests import Watchdog


def main() -> None:
    module = NodeModule(options_of(Watchdog))
    module.finish(module.ask("watchdog", module.args))


if __name__ == "__main__":
    main()
