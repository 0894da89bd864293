"""The role docker."""

from __future__ import annotations

import importlib.util
import os
import sys
import sysconfig

from ..._model.errors import GpufleetError
from ..._setup.docker import (
    PROXY_PATH,
    SdkSource,
    engine_packages,
    proxy_drop_in,
    refuse_rivals,
    sdk_source,
    with_wanted,
)
from ..._setup.options import Options
from ..._setup.packages import Packages
from ..._setup.system import Host
from ..host.commands import CommandError, run, which
from ..host.docker_sdk import UNIT
from ..host.docker_socket import DOCKER_SOCKET, missing_sdk
from .daemon import DaemonChange
from .install import Installer
from .job import Job, require_users

# In a process of its own: this one has looked for the SDK before it was there.
# Not under -I, with which RHEL's Python passes over /usr/local, where pip installs.
_PING = f"""\
import sys
sys.path = [folder for folder in sys.path if folder]
try:
    import docker
    docker.APIClient(base_url="unix://{DOCKER_SOCKET}", version="auto", timeout=120).ping()
except Exception as error:
    sys.exit(str(error))
"""


def _sdk(host: Host) -> SdkSource:
    if not missing_sdk():
        return SdkSource()
    in_venv = sys.prefix != sys.base_prefix
    is_systems = not in_venv and os.path.realpath(sys.executable) == os.path.realpath("/usr/bin/python3")
    managed = not in_venv and os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED"))
    return sdk_source(host.system, sys.executable, is_systems, managed)


def _ping() -> None:
    try:
        run(sys.executable, "-c", _PING)
    except CommandError as error:
        raise GpufleetError(
            f"Docker does not answer the SDK of {sys.executable}: {error.said or error.problem}"
        ) from None


def set_up_docker(job: Job, host: Host, options: Options) -> None:
    wanted, common = options.docker, options.gpufleet
    if os.path.exists("/snap/bin/docker") and not which("dockerd"):
        raise GpufleetError(
            "Docker on this node is the snap, which keeps its settings elsewhere and confines containers' mounts. "
            "Remove it with `snap remove docker`, or set node_docker: false."
        )
    refuse_rivals(host)
    require_users(wanted.users, "docker_users")
    engine = Packages() if which("dockerd") and which("docker") else engine_packages(host.system, wanted)
    sdk = _sdk(host)
    proxy = proxy_drop_in(common)
    settings = DaemonChange(
        job, common, lambda now: with_wanted(now, wanted.daemon), {PROXY_PATH: proxy.encode() if proxy else None}
    )

    Installer(job, host, common).ensure(Packages(engine.names + sdk.packages.names, engine.repositories))
    if sdk.pip and job.will(f"install the Docker SDK for {sys.executable} with pip"):
        index = ("--index-url", wanted.pip_index_url) if wanted.pip_index_url else ()
        if not sdk.packages.names and not importlib.util.find_spec("pip"):  # as RHEL's later Pythons come
            run(sys.executable, "-m", "ensurepip", timeout=900)
        run(sys.executable, "-m", "pip", "install", *index, *sdk.pip, timeout=900)
    settings.apply()
    job.keep_running(UNIT)
    job.join(wanted.users, "docker")
    if not job.check:
        _ping()
