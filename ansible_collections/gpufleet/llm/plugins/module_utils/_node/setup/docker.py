"""The role docker."""

from __future__ import annotations

import os
import sys
import sysconfig

from ..._model.errors import GpufleetError
from ..._setup.docker import PROXY_PATH, engine_packages, proxy_drop_in, sdk_source, with_wanted
from ..._setup.options import Options
from ..._setup.packages import Packages
from ..._setup.system import Host
from ..commands import run, which
from ..runtimes.docker_sdk import Sdk
from .daemon import UNIT, DaemonChange
from .install import Installer
from .job import Job, require_users

# In a process of its own: this one has looked for the SDK before it was there.
_PING = """\
import sys
try:
    import docker
    docker.APIClient(base_url="unix:///var/run/docker.sock", version="auto", timeout=120).ping()
except Exception as error:
    sys.exit(str(error))
"""


def _sdk(host: Host) -> tuple[Packages, bool]:
    if not Sdk.missing():
        return Packages(), False
    in_venv = sys.prefix != sys.base_prefix
    is_systems = not in_venv and os.path.realpath(sys.executable) == os.path.realpath("/usr/bin/python3")
    managed = not in_venv and os.path.exists(os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED"))
    return sdk_source(host.system, sys.executable, is_systems, managed)


def set_up_docker(job: Job, host: Host, options: Options) -> None:
    wanted, common = options.docker, options.gpufleet
    if os.path.exists("/snap/bin/docker") and not which("dockerd"):
        raise GpufleetError(
            "Docker on this node is the snap, which keeps its settings elsewhere and confines containers' mounts. "
            "Remove it with `snap remove docker`, or set node_docker: false."
        )
    require_users(wanted.users, "docker_users")
    engine = Packages() if which("dockerd") and which("docker") else engine_packages(host.system, wanted)
    sdk, with_pip = _sdk(host)
    proxy = proxy_drop_in(common)
    settings = DaemonChange(
        job, common, lambda now: with_wanted(now, wanted.daemon), {PROXY_PATH: proxy.encode() if proxy else None}
    )

    Installer(job, host, common).ensure(Packages(engine.names + sdk.names, engine.repositories))
    if with_pip and job.will(f"install the Docker SDK for {sys.executable} with pip"):
        index = ("--index-url", wanted.pip_index_url) if wanted.pip_index_url else ()
        run(sys.executable, "-m", "pip", "install", *index, "docker>=7.1", timeout=900)
    settings.apply()
    job.keep_running(UNIT)
    job.join(wanted.users, "docker")
    if not job.check:
        try:
            run(sys.executable, "-I", "-c", _PING)
        except GpufleetError as error:
            said = str(error).rpartition("failed: ")[2]
            raise GpufleetError(f"Docker does not answer the SDK of {sys.executable}: {said}") from None
