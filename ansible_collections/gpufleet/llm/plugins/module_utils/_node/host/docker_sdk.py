"""Changing containers through the Docker SDK, whose errors become messages with a way out."""

from __future__ import annotations

import contextlib
import importlib.util
import re
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

from ..._model.errors import GpufleetError
from ..runtimes.base import STOP_GRACE_S

TIMEOUT_S = 600
_INSTALL = "Install python3-docker, or `pip install docker`, for the node's Python."
# What the engine says, and the way out.
_ADVICE = (
    (
        r"could not select device driver|failed to discover GPU vendor|nvidia-container-runtime-hook.*not found",
        "Install the container toolkit of the card's vendor (nvidia-container-toolkit), and restart Docker.",
    ),
    (r"CDI device", "Write the CDI names anew with `nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml`."),
    (r"unsatisfied condition: cuda", "Upgrade the NVIDIA driver, or choose an image for an older CUDA."),
    (r"nvidia-container-cli", "Check that nvidia-smi works on the node and lists the card."),
    (r"error gathering device information", "Load the card's driver, or correct its nodes in gpufleet_gpus."),
    (r"address already in use|port is already allocated", "Stop what holds the port, or give another."),
    (r"no space left", "Free some space in Docker's data folder."),
    (r"is not a shared( or slave)? mount", "Run `mount --make-rshared` on it, or drop propagation."),
    (r"executable file .*not found", "The image must have the engine's program on its PATH."),
)


def advised(said: str) -> str:
    advice = next((advice for pattern, advice in _ADVICE if re.search(pattern, said)), "")
    return f"{said.strip().rstrip('.')}. {advice}".strip()


class EngineError(GpufleetError):
    def __init__(self, doing: str, said: str, status: int | None = None) -> None:
        super().__init__(f"Docker cannot {doing}: {advised(said)}")
        self.said, self.status = said, status


class Sdk:
    def __init__(self, path: str) -> None:
        self.path = path

    @staticmethod
    def missing() -> str | None:
        spec = importlib.util.find_spec("docker")
        # Any folder named docker passes for a package, but has no origin.
        return None if spec and spec.origin else f"The Docker SDK is missing. {_INSTALL}"

    @cached_property
    def _client(self) -> Any:
        try:
            from docker import APIClient  # it takes longer than a whole run that changes nothing
        except ImportError as error:
            raise GpufleetError(f"The Docker SDK cannot be loaded: {error}. {_INSTALL}") from None
        return APIClient(base_url=f"unix://{self.path}", version="auto", timeout=TIMEOUT_S)

    @contextlib.contextmanager
    def asking(self, doing: str) -> Iterator[Any]:
        try:
            yield self._client
        except GpufleetError:
            raise
        except Exception as error:  # the SDK lets those of requests and urllib3 through, besides its own
            said = str(getattr(error, "explanation", None) or error)
            if re.search(r"http\+docker|'chunked'", said) and "Client Error" not in said:
                said += ". This Docker SDK does not fit the installed requests: upgrade it to 7.1 or later"
            raise EngineError(doing, said, getattr(error, "status_code", None)) from None

    def create(self, config: Mapping[str, Any], name: str) -> str:
        with self.asking("create the container") as client:
            return str(client.create_container_from_config(config, name)["Id"])

    def start(self, container: str) -> None:
        with self.asking("start the container") as client:
            client.start(container)

    def stop(self, container: Mapping[str, Any]) -> None:
        with self.asking("stop the container") as client:
            if container["State"].get("Paused"):
                client.unpause(container["Id"])
            client.stop(container["Id"], timeout=STOP_GRACE_S)

    def rename(self, container: str, name: str) -> None:
        with self.asking("rename the container") as client:
            client.rename(container, name)

    def set_policy(self, container: str, policy: str) -> None:
        name, __, tries = policy.partition(":")
        with self.asking("change the container's restart policy") as client:
            client.update_container(container, restart_policy={"Name": name, "MaximumRetryCount": int(tries or 0)})

    def remove(self, container: str) -> None:
        try:
            with self.asking("remove the container") as client:
                # The volumes that go with it are the anonymous ones of the image's VOLUME lines.
                client.remove_container(container, v=True, force=True)
        except EngineError as error:
            if error.status != 404:
                raise
