"""Write roles' defaults and argument specs from the options that the core declares."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from ansible_collections.gpufleet.llm.plugins.module_utils._ansible.options import Options, options_of
from ansible_collections.gpufleet.llm.plugins.module_utils._ansible.setup import variables_of
from ansible_collections.gpufleet.llm.plugins.module_utils._model.gateway import GatewaySettings
from ansible_collections.gpufleet.llm.plugins.module_utils._model.monitoring import Exporter, Prometheus
from scripts.dashboard import dashboard

ROLES = Path(__file__).resolve().parents[1] / "ansible_collections/gpufleet/llm/roles"
SUMMARIES = {
    "node": "Find a node's cards, and apply the roles that it needs",
    "nvidia": "Set up NVIDIA's driver and container toolkit",
    "rocm": "Set up AMD's driver and, when asked, ROCm",
    "docker": "Set up Docker and its Python SDK",
    "ollama": "Install a checksummed Ollama beside any other",
    "gateway": "Put HAProxy in front of a fleet",
    "monitoring": "Give Prometheus a fleet's metrics, alert rules and dashboard",
}
_EMPTY: dict[str, Any] = {"list": [], "dict": {}}


class _Dumper(yaml.SafeDumper):
    """In the style that ansible-lint asks for."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def _yaml(data: object) -> str:
    return "---\n# Written by scripts/role_files.py.\n" + yaml.dump(data, Dumper=_Dumper, sort_keys=False, width=150)


def _monitoring() -> Options:
    node = options_of(Exporter, "state", "bind", "port", "allow_from", "address", "interval")
    server = options_of(Prometheus, "dir", "install", "bind", "port", "retention_days", "alertmanagers", "service")
    return {
        **{f"monitoring_{name}": option for name, option in node.items()},
        "monitoring_hosts": {
            "description": "The fleet's hosts.",
            "type": "str",
            "default": "{{ gpufleet_hosts | default('all') }}",
        },
        "monitoring_facility": {
            "description": "The racks and their budgets, as in the spec.",
            "type": "dict",
            "default": "{{ gpufleet.facility | default({}, true) }}",
        },
        "monitoring_rules": {"description": "A rule file on the controller, in place of the role's.", "type": "path"},
        "monitoring_prometheus_host": {"description": "Prometheus's host; default the first by name.", "type": "str"},
        **{f"monitoring_prometheus_{name}": option for name, option in server.items()},
    }


def _variables(role: str) -> tuple[Options, Options]:
    """The role's own, and those that it shares with others."""
    if role == "monitoring":
        return _monitoring(), {}
    if role != "gateway":
        return variables_of(role), variables_of("gpufleet")
    own = {f"gateway_{name}": option for name, option in options_of(GatewaySettings).items()}
    del own["gateway_owner"]["required"]
    own["gateway_owner"]["default"] = "{{ gpufleet.name | default('') }}"
    own["gateway_certificate_key"]["no_log"] = False
    own["gateway_keys"]["no_log"] = True
    hosts = {"description": "The fleet's hosts.", "type": "str", "default": "{{ gpufleet_hosts | default('all') }}"}
    return {**own, "gateway_hosts": hosts}, {}


def role_files() -> dict[Path, str]:
    files = {ROLES / "monitoring/files/dashboard.json": dashboard()}
    for role, summary in SUMMARIES.items():
        own, shared = _variables(role)
        defaults = {name: option.get("default", _EMPTY.get(option["type"])) for name, option in own.items()}
        spec = {"short_description": summary, "options": {**own, **shared}}
        about = {"author": "The gpufleet developers", "description": summary, "license": "GPL-3.0-or-later"}
        files[ROLES / role / "defaults/main.yml"] = _yaml({name: it for name, it in defaults.items() if it is not None})
        files[ROLES / role / "meta/argument_specs.yml"] = _yaml({"argument_specs": {"main": spec}})
        files[ROLES / role / "meta/main.yml"] = _yaml(
            {"galaxy_info": {**about, "min_ansible_version": "2.19"}, "dependencies": []}
        )
        page = role if role in ("gateway", "monitoring") else "setup"
        files[ROLES / role / "README.md"] = (
            f"# gpufleet.llm.{role}\n\n{summary}. It needs root.\n"
            f"`ansible-doc -t role gpufleet.llm.{role}` lists the variables, and `docs/{page}.md` explains them.\n"
        )
    return files


if __name__ == "__main__":
    for path, text in role_files().items():
        path.write_text(text)
