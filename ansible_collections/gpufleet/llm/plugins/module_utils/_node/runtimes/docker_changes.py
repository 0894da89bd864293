"""Making, starting and removing the containers of generations."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..._model.errors import GpufleetError
from ..._model.revision import Stamp
from ..._render.container import (
    GENERATION,
    INSTANCE,
    STAMP,
    Daemon,
    container_config,
    image_of,
    restart_policy,
    serving_name,
    trial_config,
    waiting_name,
)
from ..._render.container_reading import policy_of
from ..host.docker_sdk import EngineError, Sdk
from ..host.files import make_folder, remove_tree
from ..state import read_stamp
from . import docker_checks
from .docker_foreign import name_of
from .docker_images import check_image, provide_image
from .docker_node import boot_pass, read_daemon, surroundings
from .storage import create_storage

if TYPE_CHECKING:
    from .docker import DockerRuntime


def _places(stamp: Stamp) -> list[tuple[int | None, tuple[str, ...]]]:
    return [(card.index, card.device_nodes) for card in stamp.cards]


class Changes:
    def __init__(self, runtime: DockerRuntime) -> None:
        self.runtime, self.state, self.engine = runtime, runtime.state, runtime.engine
        self.sdk = Sdk(self.engine.path)

    @cached_property
    def daemon(self) -> Daemon:
        return read_daemon(self.engine)

    def _config(self, stamp: Stamp) -> dict[str, Any]:
        return container_config(stamp, self.daemon, surroundings(self.state, stamp, self.daemon))

    def check(self, stamp: Stamp) -> str:
        image = image_of(stamp)
        docker_checks.check_name(self.engine, stamp, str(self.state.root))
        docker_checks.check_network(self.engine, self.daemon, stamp)
        docker_checks.check_limits(self.daemon, stamp)
        docker_checks.check_config(self.daemon, stamp, self._config(stamp))
        check_image(self.engine, self.daemon, stamp.spec, image)
        if stamp.spec.replaces:
            self.runtime.find_foreign(stamp.spec.replaces)
        return image

    def _try_out(self, stamp: Stamp, config: dict[str, Any]) -> None:
        trial = self.sdk.create(trial_config(config), f"{waiting_name(stamp)}.trial")
        try:
            self.sdk.start(trial)
        except EngineError as error:
            if "executable file" not in error.said:  # the cards are in place by the time that the program is sought
                raise
        finally:
            self.sdk.remove(trial)

    def create(self, stamp: Stamp) -> None:
        if self.runtime.find(stamp):
            return
        provide_image(self.engine, self.sdk, self.daemon, stamp.spec, str(stamp.program))
        create_storage(self.state, stamp)
        if folder := boot_pass(stamp):
            make_folder(folder)
        config = self._config(stamp)
        if stamp.devices or any(bound.propagation for bound in stamp.spec.host_paths):
            self._try_out(stamp, config)
        self.sdk.create(config, waiting_name(stamp))

    def _take_name(self, stamp: Stamp, container: dict[str, Any]) -> None:
        name = serving_name(stamp)
        if stamp.fetching or name_of(container) == name:
            return
        holder = self.engine.inspect(name)
        labels = (holder["Config"].get("Labels") or {}) if holder else {}
        if holder and self.runtime.is_ours(labels) and labels.get(INSTANCE) == stamp.instance:
            self.sdk.rename(holder["Id"], waiting_name(replace(stamp, generation=labels[GENERATION])))
        self.sdk.rename(container["Id"], name)

    def _set_policy(self, container: dict[str, Any], policy: str) -> None:
        if not self.engine.podman and policy_of(container) != policy:
            self.sdk.set_policy(container["Id"], policy)

    def start(self, stamp: Stamp) -> None:
        container, folder = self.runtime.find(stamp), boot_pass(stamp)
        if container is None:
            raise GpufleetError("its container has been removed. Deploy again.")
        if folder and not folder.exists() and not container["State"]["Running"]:
            raise GpufleetError("the node has rebooted, so its device nodes may be other cards'. Deploy again.")
        self._take_name(stamp, container)
        self._set_policy(container, restart_policy(stamp, podman=False))
        if not container["State"]["Running"]:
            self.sdk.start(container["Id"])

    def stop(self, stamp: Stamp) -> None:
        if container := self.runtime.find(stamp):
            self._set_policy(container, "no")
            if container["State"]["Running"] or container["State"].get("Paused"):
                self.sdk.stop(container)

    def discard(self, stamp: Stamp) -> None:
        if not stamp.fetching:
            self.stop(stamp)
        for container in self.runtime.ours(f"{GENERATION}={stamp.generation}"):
            self.sdk.remove(container["Id"])
        if folder := boot_pass(stamp):
            remove_tree(folder)

    def after_boot(self, stamp: Stamp) -> None:
        container = self.runtime.find(stamp)
        made_from = read_stamp(container["Config"]["Labels"][STAMP]) if container else None
        if container and (made_from is None or _places(made_from) != _places(stamp)):
            self.stop(stamp)
            self.sdk.remove(container["Id"])
        if folder := boot_pass(stamp):
            make_folder(folder)
        if not self.runtime.find(stamp):
            # By id: its tag may have moved on since it was verified.
            image = container["Image"] if container else stamp.program
            self.sdk.create({**self._config(stamp), "Image": image}, waiting_name(stamp))
        if stamp.spec.state == "started":
            self.start(stamp)
