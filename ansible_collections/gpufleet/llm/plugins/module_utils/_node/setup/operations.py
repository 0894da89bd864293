"""Setup's entry: a role and its variables in, what was changed out."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from ..._model.errors import GpufleetError
from ..._setup.docker import proxy_environment
from ..._setup.options import Options, read_options
from ..._setup.roles import roles_for
from ..._setup.system import Host
from ..host.files import locked
from .docker import set_up_docker
from .host import read_host
from .job import LOCK, Job
from .nvidia import set_up_nvidia
from .ollama import set_up_ollama
from .rocm import set_up_rocm

_ROLES: dict[str, Callable[[Job, Host, Options], None]] = {
    "docker": set_up_docker,
    "ollama": set_up_ollama,
    "rocm": set_up_rocm,
    "nvidia": set_up_nvidia,
}


def _survey(host: Host, options: Options, runtime: str | None) -> dict[str, Any]:
    """Every role in check mode, so that the last one's refusal comes before the first one's change."""
    roles = roles_for(host, options.node, runtime)
    jobs, errors = {role: Job(check=True) for role in roles}, []
    for role, job in jobs.items():
        try:
            _ROLES[role](job, host, options)
        except GpufleetError as error:
            errors.append(str(error))
    return {
        "errors": [*dict.fromkeys(errors), "Nothing was changed."] if errors else [],
        "roles": roles,
        "system": host.system.name,
        "cards": list(map(str, host.cards)),
        "disruptive": any(job.disruptive or (job.reboot and options.gpufleet.reboot) for job in jobs.values()),
    }


def set_up(role: str, variables: Mapping[str, Any], check: bool) -> dict[str, Any]:
    job = Job(check)
    answer: dict[str, Any] = {"errors": []}
    try:
        options = read_options(variables)
        # For downloads, apt, dnf and pip alike.
        os.environ.update(proxy_environment(options.gpufleet))
        os.umask(0o022)
        with nullcontext() if check or role == "node" or os.geteuid() else locked(LOCK):
            host = read_host(options.gpufleet)
            if role == "node":
                answer = _survey(host, options, variables.get("gpufleet_runtime"))
            else:
                _ROLES[role](job, host, options)
    except (GpufleetError, OSError) as error:
        answer["errors"] = [str(error)]
    return {**answer, **job.answer(answer["errors"])}
