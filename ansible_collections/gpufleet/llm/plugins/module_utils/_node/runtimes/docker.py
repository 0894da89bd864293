"""A container for each generation. A container's cards cannot change, so the old one waits, stopped, for a rollback."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..._model.cards import Gpu
from ..._model.errors import GpufleetError
from ..._model.revision import Revision
from ..._render.container import GENERATION, REVISION, STATE_DIR, serving_name, waiting_name
from ..._render.container_cards import own_nodes
from ..._render.container_reading import drift_of
from ..host.docker_socket import EngineSocket
from ..ledger import Takeover
from . import docker_foreign
from .base import Foreign, Runtime, Seen
from .docker_foreign import name_of

if TYPE_CHECKING:
    from .docker_changes import Changes


class DockerRuntime(Runtime):
    name = "docker"

    @cached_property
    def engine(self) -> EngineSocket:
        return EngineSocket()

    @cached_property
    def changes(self) -> Changes:
        from .docker_changes import Changes  # a node compiles whatever it imports, on every run

        return Changes(self)

    def unreadable(self) -> str | None:
        try:
            self.engine  # noqa: B018
        except GpufleetError as error:
            return str(error)
        return None

    def unusable(self) -> str | None:
        return self.unreadable() or self.changes.sdk.missing()

    def is_ours(self, labels: dict[str, str] | None) -> bool:
        return (labels or {}).get(STATE_DIR) == str(self.state.root)

    def ours(self, label: str) -> list[dict[str, Any]]:
        return [it for it in self.engine.containers([label]) if self.is_ours(it["Labels"])]

    def find(self, revision: Revision) -> dict[str, Any] | None:
        for name in (serving_name(revision), waiting_name(revision)):
            found = self.engine.inspect(name)
            labels = (found["Config"].get("Labels") or {}) if found else {}
            if self.is_ours(labels) and labels.get(GENERATION) == revision.generation:
                return found
        renamed = [it for it in self.ours(f"{GENERATION}={revision.generation}") if REVISION in it["Labels"]]
        return self.engine.inspect(renamed[0]["Id"]) if renamed else None

    def kept(self) -> dict[str, str]:
        return {it["Labels"].get(GENERATION, ""): it["Labels"][REVISION] for it in self.ours(REVISION)}

    def _see(self, revision: Revision) -> Seen:
        container = self.find(revision)
        if container is None:
            return Seen(drift=("its container is gone",))
        state = container["State"]
        running = state["Running"] and not state.get("Restarting") and not state.get("Paused")
        drift = drift_of(revision, container, podman=self.engine.podman)
        return Seen(running, state.get("Pid") or None, container.get("RestartCount") or 0, container["Id"], drift)

    def observe(self, revisions: Sequence[Revision]) -> dict[str, Seen]:
        return {revision.generation: self._see(revision) for revision in revisions}

    def foreign(self, gpus: Sequence[Gpu]) -> list[Foreign]:
        others = (it["Id"] for it in self.engine.containers(stopped_too=False) if not self.is_ours(it["Labels"]))
        return [docker_foreign.as_foreign(it, gpus) for it in filter(None, map(self.engine.inspect, others))]

    def check(self, revision: Revision) -> str:
        return self.changes.check(revision)

    def create(self, revision: Revision) -> None:
        self.changes.create(revision)

    def start(self, revision: Revision) -> None:
        self.changes.start(revision)

    def stop(self, revision: Revision) -> None:
        self.changes.stop(revision)

    def discard(self, revision: Revision) -> None:
        self.changes.discard(revision)

    def log(self, revision: Revision, lines: int | None = None) -> str:
        container = self.find(revision)
        if container is None:
            return ""
        return self.engine.log_ends(container) if lines is None else self.engine.last_lines(container, lines)

    def find_foreign(self, name: str) -> Takeover | None:
        container = self.engine.inspect(name)
        # The engine also answers to the start of an id.
        if container is None or name_of(container) != name or self.is_ours(container["Config"].get("Labels")):
            return None
        return docker_foreign.as_takeover(container)

    def retire(self, foreign: Takeover) -> None:
        docker_foreign.retire(self.engine, self.changes.sdk, foreign)

    def reinstate(self, foreign: Takeover) -> None:
        docker_foreign.reinstate(self.engine, self.changes.sdk, foreign)

    def names_device_nodes(self, revision: Revision) -> bool:
        return any(map(own_nodes, revision.cards))

    def after_boot(self, revision: Revision) -> None:
        """Needed after every boot, also one that renumbered nothing: until then the container cannot start."""
        self.changes.after_boot(revision)
