"""Between the setup modules and the core. Apart from module.py, so that Ansible sends a node only this much."""

from __future__ import annotations

from typing import Any

from ansible.module_utils.basic import AnsibleModule

from .._setup.options import GROUPS, ROLES
from .options import Options, options_of


def variables_of(prefix: str) -> Options:
    options = {f"{prefix}_{name}": option for name, option in options_of(GROUPS[prefix]).items()}
    # Public keys, which Ansible would take for secrets by their name.
    return {name: {"no_log": False, **option} if "key" in name else option for name, option in options.items()}


def setup_options() -> Options:
    role = {
        "description": "The role whose work to do. V(node) changes nothing: it tries every role that the node needs.",
        "type": "str",
        "choices": list(ROLES),
        "required": True,
    }
    runtime = {"description": "The runtime that servers will use here.", "type": "str"}
    variables = {name: option for prefix in GROUPS for name, option in variables_of(prefix).items()}
    return {"role": role, "gpufleet_runtime": runtime, **variables}


def finish(module: AnsibleModule, answer: dict[str, Any]) -> None:
    for warning in answer.pop("warnings"):
        module.warn(warning)
    answer["changed"] = bool(answer["changes"])
    if module._diff and answer["changed"]:
        answer["diff"] = {"prepared": "\n".join(answer["changes"])}
    if errors := answer.pop("errors"):
        module.fail_json(msg="\n".join(errors), **answer)
    module.exit_json(**answer)
