"""Between an Ansible module and the node's entry."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ansible.module_utils.basic import AnsibleModule

from . import code_cache  # before the core

# isort: split
from .._node.entry import Answer, handle
from .options import Options, argument_spec, facts_options, instances_options, node_options


class NodeModule:
    def __init__(self, options: Options) -> None:
        self.ansible = AnsibleModule(argument_spec({**node_options(), **options}), supports_check_mode=True)
        self.args = {name: self.ansible.params[name] for name in options}

    def ask(self, operation: str, args: Mapping[str, Any], progress: str | None = None) -> Answer:
        settings = {name: self.ansible.params[name] for name in node_options()}
        node, check = settings.pop("node_name"), self.ansible.check_mode
        answer = handle(
            {"op": operation, "node": node, "settings": settings, "check": check, "args": args, "progress": progress}
        )
        if operation == "converge" and not check and not answer["errors"]:
            code_cache.keep()
        for warning in answer.pop("warnings", ()):
            self.ansible.warn(warning)
        answer.pop("faults", None)
        return answer

    def finish(self, answer: Answer) -> None:
        if not (self.ansible._diff and answer.get("changed")):
            answer.pop("diff", None)
        if answer["errors"]:
            self.ansible.fail_json(msg="\n".join(answer["errors"]), **answer)
        self.ansible.exit_json(**answer)

    def finish_one(self, answer: Answer) -> None:
        """For a module about a single server, whose options are not in a list."""
        answer["errors"] = [re.sub(r"^instances\[0\]\.", "", error) for error in answer["errors"]]
        for server in answer.pop("instances", ()):
            answer.update(instance=server, url=server["url"], devices=server["devices"])
        self.finish(answer)


# These two modules are here, so that cached_module finds them in the node's copy of the core.
def gpu_facts() -> None:
    module = NodeModule(facts_options())
    answer = module.ask("facts", module.args)
    if "facts" in answer:
        answer["ansible_facts"] = {"gpufleet_node": answer.pop("facts")}
        if not module.ansible.check_mode:
            code_cache.keep()
    module.finish(answer)


def instances() -> None:
    module = NodeModule(instances_options())
    module.finish(module.ask("converge", module.args))
