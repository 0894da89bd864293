"""Changing containers through the Docker SDK, whose errors become messages with a way out."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from ..._model.errors import GpufleetError
from .. import progress
from . import units
from .docker_credentials import stored_credentials
from .docker_socket import INSTALL_SDK, route
from .docker_without_sdk import PlainApiClient
from .http_client import NoAnswerError, RefusedError, SocketClient

TIMEOUT_S = 600
UNIT = "docker.service"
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


def _follow(events: Iterable[Mapping[str, Any]] | None) -> None:
    """Tell the bytes of all layers together. A failure that comes midway is only an event."""
    done: dict[str, int] = {}
    sizes: dict[str, int] = {}
    for event in events or ():
        if said := event.get("error") or (event.get("errorDetail") or {}).get("message"):
            raise RefusedError(str(said))
        layer, status, detail = event.get("id", ""), event.get("status"), event.get("progressDetail") or {}
        if status in ("Downloading", "Loading layer") and detail.get("total", 0) > 0:
            done[layer], sizes[layer] = detail.get("current", 0), detail["total"]
        elif status == "Download complete" and layer in sizes:
            done[layer] = sizes[layer]
        else:
            continue
        progress.advance(sum(done.values()), sum(sizes.values()))


def _grace(container: Mapping[str, Any]) -> int:
    """Its own, or Docker's default. One without end is cut short."""
    own = container["Config"].get("StopTimeout")
    return 10 if own is None else own if own >= 0 else TIMEOUT_S // 2


class Sdk:
    """Where it is `optional`, as for the doctor on anyone's machine, a node without it gets the same requests."""

    def __init__(self, path: str, *, optional: bool = False) -> None:
        self.path, self.optional = path, optional

    @cached_property
    def _client(self) -> Any:
        try:
            from docker import APIClient  # it takes longer than a whole run that changes nothing

            return APIClient(base_url=f"unix://{self.path}", version="auto", timeout=TIMEOUT_S)
        except Exception as error:  # also one that does not fit the installed requests
            if self.optional:
                return PlainApiClient(self.path, TIMEOUT_S)
            if isinstance(error, ImportError):
                raise GpufleetError(f"The Docker SDK cannot be loaded: {error}. {INSTALL_SDK}") from None
            raise

    @contextlib.contextmanager
    def asking(self, doing: str) -> Iterator[Any]:
        try:
            yield self._client
        except (RefusedError, NoAnswerError) as error:
            raise EngineError(doing, str(error), getattr(error, "status", None)) from None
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

    def stop(self, container: Mapping[str, Any], grace: int | None = None) -> None:
        with self.asking("stop the container") as client:
            if container["State"].get("Paused"):
                client.unpause(container["Id"])
            client.stop(container["Id"], timeout=grace or _grace(container))

    def restart(self, container: Mapping[str, Any]) -> None:
        with self.asking("restart the container") as client:
            client.restart(container["Id"], timeout=_grace(container))

    def rename(self, container: str, name: str) -> None:
        with self.asking("rename the container") as client:
            client.rename(container, name)

    def set_policy(self, container: str, policy: str) -> None:
        name, __, tries = policy.partition(":")
        with self.asking("change the container's restart policy") as client:
            client.update_container(container, restart_policy={"Name": name, "MaximumRetryCount": int(tries or 0)})

    def remove(self, container: str, *, volumes: bool = True) -> None:
        try:
            with self.asking("remove the container") as client:
                # The volumes that go with it are the anonymous ones of the image's VOLUME lines.
                client.remove_container(container, v=volumes, force=True)
        except EngineError as error:
            if error.status != 404:
                raise

    def connect(self, container: str, network: str, endpoint: Mapping[str, Any]) -> None:
        """Not by the SDK, which passes on only those of an endpoint's settings that its release knows."""
        request = {"Container": container, "EndpointConfig": endpoint}
        with self.asking(f"connect the container to {network}"):
            SocketClient(self.path).call(route(f"/networks/{network}/connect"), request, TIMEOUT_S)

    def unpack(self, container: str, folder: str, archive: Iterable[bytes]) -> None:
        with self.asking(f"copy files to {folder}") as client:
            client.put_archive(container, folder, filter(None, archive))

    def pull(self, image: str, credentials: Mapping[str, str] | None = None) -> None:
        """Without credentials, with what `docker login` has stored."""
        progress.begin(f"pulling {image}")
        if self.optional:  # the SDK would refuse even a public image if a credential helper is missing
            credentials = credentials or stored_credentials(image) or {}
        with self.asking(f"pull {image}") as client:
            _follow(client.pull(image, stream=True, decode=True, auth_config=credentials))

    def load(self, image: str, path: str) -> None:
        progress.begin(f"loading {image}")
        with open(path, "rb") as archive, self.asking(f"load image_archive {path}") as client:
            _follow(client.load_image(archive, quiet=False))


def restart_docker(path: str, running: Iterable[str]) -> None:
    """And start these containers again: Docker itself brings back only those with a restart policy."""
    units.restart(UNIT, show_log=True)
    sdk = Sdk(path, optional=True)
    for container in running:
        with contextlib.suppress(GpufleetError):  # one with --rm is gone
            sdk.start(container)
