"""A container for each generation. A container's cards cannot change, so the old one waits, stopped, for a rollback."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..._engines.container import (
    GENERATION,
    INSTANCE,
    STAMP,
    STATE_DIR,
    Daemon,
    container_config,
    image_of,
    restart_policy,
    serving_name,
    trial_config,
    waiting_name,
)
from ..._engines.container_reading import drift_of, policy_of
from ..._model.cards import Gpu
from ..._model.errors import GpufleetError
from ..._model.stamp import Stamp
from ..files import make_folder, remove_tree
from ..ledger import Takeover
from ..state import read_stamp
from ..storage import create_storage
from . import docker_checks, docker_foreign
from .base import Foreign, Runtime, Seen
from .docker_foreign import name_of
from .docker_images import check_image, provide_image
from .docker_node import boot_pass, read_daemon, surroundings
from .docker_sdk import EngineError, Sdk, sdk_missing
from .docker_socket import EngineSocket


def _places(stamp: Stamp) -> list[tuple[int | None, tuple[str, ...]]]:
    return [(card.index, card.device_nodes) for card in stamp.cards]


class DockerRuntime(Runtime):
    name = "docker"

    @cached_property
    def engine(self) -> EngineSocket:
        return EngineSocket()

    @cached_property
    def sdk(self) -> Sdk:
        return Sdk(self.engine.path)

    @cached_property
    def daemon(self) -> Daemon:
        return read_daemon(self.engine)

    def unreadable(self) -> str | None:
        try:
            self.engine  # noqa: B018
        except GpufleetError as error:
            return str(error)
        return None

    def unusable(self) -> str | None:
        return self.unreadable() or sdk_missing()

    def _is_ours(self, labels: dict[str, str] | None) -> bool:
        return (labels or {}).get(STATE_DIR) == str(self.state.root)

    def _ours(self, label: str) -> list[dict[str, Any]]:
        return [it for it in self.engine.containers([label]) if self._is_ours(it["Labels"])]

    def _find(self, stamp: Stamp) -> dict[str, Any] | None:
        for name in (serving_name(stamp), waiting_name(stamp)):
            found = self.engine.inspect(name)
            labels = (found["Config"].get("Labels") or {}) if found else {}
            if self._is_ours(labels) and labels.get(GENERATION) == stamp.generation:
                return found
        renamed = [it for it in self._ours(f"{GENERATION}={stamp.generation}") if STAMP in it["Labels"]]
        return self.engine.inspect(renamed[0]["Id"]) if renamed else None

    def kept(self) -> dict[str, str]:
        return {it["Labels"].get(GENERATION, ""): it["Labels"][STAMP] for it in self._ours(STAMP)}

    def _see(self, stamp: Stamp) -> Seen:
        container = self._find(stamp)
        if container is None:
            return Seen(drift=("its container is gone",))
        state = container["State"]
        running = state["Running"] and not state.get("Restarting") and not state.get("Paused")
        drift = drift_of(stamp, container, podman=self.engine.podman)
        return Seen(running, state.get("Pid") or None, container.get("RestartCount") or 0, container["Id"], drift)

    def observe(self, stamps: Sequence[Stamp]) -> dict[str, Seen]:
        return {stamp.generation: self._see(stamp) for stamp in stamps}

    def foreign(self, gpus: Sequence[Gpu]) -> list[Foreign]:
        others = (it["Id"] for it in self.engine.containers(stopped_too=False) if not self._is_ours(it["Labels"]))
        return [docker_foreign.as_foreign(it, gpus) for it in filter(None, map(self.engine.inspect, others))]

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
            self.find_foreign(stamp.spec.replaces)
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
        if self._find(stamp):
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
        if holder and self._is_ours(labels) and labels.get(INSTANCE) == stamp.instance:
            self.sdk.rename(holder["Id"], waiting_name(replace(stamp, generation=labels[GENERATION])))
        self.sdk.rename(container["Id"], name)

    def _set_policy(self, container: dict[str, Any], policy: str) -> None:
        if not self.engine.podman and policy_of(container) != policy:
            self.sdk.set_policy(container["Id"], policy)

    def start(self, stamp: Stamp) -> None:
        container, folder = self._find(stamp), boot_pass(stamp)
        if container is None:
            raise GpufleetError("its container has been removed. Deploy again.")
        if folder and not folder.exists() and not container["State"]["Running"]:
            raise GpufleetError("the node has rebooted, so its device nodes may be other cards'. Deploy again.")
        self._take_name(stamp, container)
        self._set_policy(container, restart_policy(stamp, podman=False))
        if not container["State"]["Running"]:
            self.sdk.start(container["Id"])

    def stop(self, stamp: Stamp) -> None:
        if container := self._find(stamp):
            self._set_policy(container, "no")
            if container["State"]["Running"] or container["State"].get("Paused"):
                self.sdk.stop(container)

    def discard(self, stamp: Stamp) -> None:
        if not stamp.fetching:
            self.stop(stamp)
        for container in self._ours(f"{GENERATION}={stamp.generation}"):
            self.sdk.remove(container["Id"])
        if folder := boot_pass(stamp):
            remove_tree(folder)

    def log(self, stamp: Stamp, lines: int | None = None) -> str:
        container = self._find(stamp)
        if container is None:
            return ""
        return self.engine.log_ends(container) if lines is None else self.engine.last_lines(container, lines)

    def find_foreign(self, name: str) -> Takeover | None:
        container = self.engine.inspect(name)
        # The engine also answers to the start of an id.
        if container is None or name_of(container) != name or self._is_ours(container["Config"].get("Labels")):
            return None
        return docker_foreign.as_takeover(container)

    def retire(self, foreign: Takeover) -> None:
        docker_foreign.retire(self.engine, self.sdk, foreign)

    def reinstate(self, foreign: Takeover) -> None:
        docker_foreign.reinstate(self.engine, self.sdk, foreign)

    def names_device_nodes(self, stamp: Stamp) -> bool:
        return boot_pass(stamp) is not None

    def after_boot(self, stamp: Stamp) -> None:
        """Needed after every boot, also one that renumbered nothing: until then the container cannot start."""
        container = self._find(stamp)
        made_from = read_stamp(container["Config"]["Labels"][STAMP]) if container else None
        if container and (made_from is None or _places(made_from) != _places(stamp)):
            self.stop(stamp)
            self.sdk.remove(container["Id"])
        if folder := boot_pass(stamp):
            make_folder(folder)
        if not self._find(stamp):
            # By id: its tag may have moved on since it was verified.
            image = container["Image"] if container else stamp.program
            self.sdk.create({**self._config(stamp), "Image": image}, waiting_name(stamp))
        if stamp.spec.state == "started":
            self.start(stamp)
