"""A runtime whose servers are entries in a host's table."""

from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._engines.base import Site
from ansible_collections.gpufleet.llm.plugins.module_utils._engines.registry import engine_for
from ansible_collections.gpufleet.llm.plugins.module_utils._node.runtimes.base import Runtime, Seen
from ansible_collections.gpufleet.llm.plugins.module_utils._node.runtimes.storage import create_storage
from tests.sim.engines import gather
from tests.sim.promises import require
from tests.sim.world import Process
from tests.unit.doctor import logs


class NoDocker(Runtime):
    name = "docker"

    def unreadable(self):
        return "There is no Docker."


class MemoryRuntime(Runtime):
    name = "systemd"

    def __init__(self, world, state, settings):
        super().__init__(state, settings)
        self.world, self.processes = world, world.host.processes

    def _alive(self, revision):
        process = self.processes.get(revision.generation)
        return process if process and process.condition != "dead" else None

    def observe(self, revisions):
        return {it.generation: Seen(True, alive.pid) if (alive := self._alive(it)) else Seen() for it in revisions}

    def check(self, revision):
        return revision.spec.engine

    def create(self, revision):
        self.world.effect("create")
        create_storage(self.state, revision)

    def start(self, revision):
        world, engine = self.world, engine_for(revision.spec)
        world.effect("start")
        if self._alive(revision):
            return
        store = self.state.store(revision.spec).resolve()
        site = Site(revision.address, revision.port, str(store), confined=True)
        world.pids += 1
        environment = {**engine.environment(revision, site), **engine.secret_environment(revision)}
        process = Process(world.host, revision, store, environment, world.pids)
        if revision.spec.engine == "vllm":
            process.weights = Path(engine.model_argument(revision, site)).resolve()
            process.condition = "well" if (process.weights / "model.safetensors").exists() else "dead"
        self.processes[revision.generation] = process
        if member := revision.member:
            require(revision.generation in world.host.guarded, "a member's ports are open to all", revision.name)
            if environment.get("DOOMED") and member.rank == len(member.nodes) - 1:
                process.condition = "dead"
            gather(world, member)
        world.after_change("start", process)

    def stop(self, revision):
        self.world.effect("stop")
        if process := self._alive(revision):
            self.world.after_change("stopping", process)
            process.condition = "dead"
            self.world.after_change("stop", process)

    def discard(self, revision):
        self.stop(revision)
        self.processes.pop(revision.generation, None)

    def log(self, revision, lines=None):
        return "\n".join([logs.listening("0.24.0"), logs.CPU]) if revision.generation in self.processes else ""
