#!/usr/bin/python
# Copyright: The gpufleet developers
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: gateway
short_description: Run HAProxy in front of a fleet
description:
  - Gives a fleet one OpenAI-compatible address, which sends each request to a healthy server of its model.
  - It runs an HAProxy of its own, and leaves the system's service and configuration alone. The role C(gateway)
    installs HAProxy, finds the servers and calls this module. From then on C(deploy) keeps the routes.
  - A gateway that the spec declares under C(gateway) needs neither, and this module can only remove it.
version_added: 0.2.0
author: The gpufleet developers (!UNKNOWN)
extends_documentation_fragment:
  - gpufleet.llm.options
  - gpufleet.llm.options.gateway
attributes:
  check_mode: {description: 'Tells whether a real run would change anything, and changes nothing.', support: full}
  diff_mode: {description: Shows the settings and the routes., support: full}
"""

EXAMPLES = r"""
- name: Serve the fleet prod over TLS
  gpufleet.llm.gateway:
    owner: prod
    bind: 0.0.0.0
    port: 443
    certificate: /etc/ssl/llm/fullchain.pem
    certificate_key: /etc/ssl/llm/privkey.pem
    keys:
      interns: {token: "{{ vault_interns }}", models: [coder], requests_per_minute: 600}
      ops: {token: "{{ vault_ops }}", manage: true}
    model_routes:
      coder: {to: {coder-v1: 90, coder-v2: 10}}
"""

RETURN = r"""
url:
  description: Where it listens; null once it is removed.
  returned: success
  type: str
  sample: https://0.0.0.0:443
metrics_url:
  description: Where its metrics listen; null without O(metrics_port).
  returned: success
  type: str
  sample: http://127.0.0.1:11401
routes:
  description: The servers that it routes to.
  returned: success
  type: list
  elements: dict
summary:
  description: What was done, in words.
  returned: success
  type: list
  elements: str
"""

from ..module_utils._ansible.module import NodeModule
from ..module_utils._ansible.options import gateway_options


def main() -> None:
    module = NodeModule(gateway_options())
    # Of a key only the token is secret. Masking its models and limits would mangle the result.
    for key in (it for it in (module.args["keys"] or {}).values() if isinstance(it, dict)):
        public = (key.get(name) for name in ("models", "requests_per_minute", "concurrent"))
        module.ansible.no_log_values -= {str(it) for one in public for it in (one if isinstance(one, list) else [one])}
    module.finish(module.ask("gateway", module.args))


if __name__ == "__main__":
    main()
