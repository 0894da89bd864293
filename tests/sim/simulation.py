"""What a history can do: edit a spec, deploy it, and let things happen to the machines in between."""

import contextlib
import os
import shutil
from collections import defaultdict

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import SpecError
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.reading import read_fleet
from tests.sim import promises
from tests.sim.edges import ask, simulated
from tests.sim.engines import add_model, would_serve
from tests.sim.promises import require
from tests.sim.run import Run
from tests.sim.specs import DEFAULTS, SOURCES, spec_of

OWNERS = ("prod", "lab")
# What no further run can mend: the spec, or another owner, has to give way.
_CLASHES = ("Rename one of them", "an earlier step failed", "not changed, because", "not removed, because")


def _is_clash(error, plan):
    own = (it for node in plan.nodes.values() for it in node.instances if it.owner == plan.fleet.name)
    return any(it in error for it in (*_CLASHES, *(f"{it.name} is protected" for it in own if it.protect)))


class Simulation:
    def __init__(self, world):
        self.world, self.edits = world, 0
        self.instances, self.settings = {it: {} for it in OWNERS}, {it: {} for it in OWNERS}
        self.kept = defaultdict(set)  # by owner and host, the models that it has used and not let go of
        for host in world.hosts.values():
            (host.state / "models/ollama").mkdir(parents=True)
            (host.folder / "link").symlink_to(host.state / "models/ollama")
            add_model(host.folder / "mine", "own", b"made by hand")
        (world.folder / "copied.gguf").write_bytes(b"GGUF copied")
        self._restore_sources()

    def _write_source(self, host, model):
        path = host.folder / SOURCES[model]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"GGUF {model} {self.edits}")
        os.utime(path, (self.edits, self.edits))
        if model == "vllm":
            (path.parent / "config.json").write_text("{}")

    def _restore_sources(self):
        for host in self.world.hosts.values():
            for model in (it for it, path in SOURCES.items() if not (host.folder / path).exists()):
                self._write_source(host, model)

    def other(self, owner):
        return OWNERS[OWNERS.index(owner) - 1]

    def note_use(self, process):
        self.kept[process.revision.owner, process.host.name].add(promises.model_under(process))

    def kept_by_others(self, owner, host):
        other = self.other(owner)
        running = {
            ("default", it.revision.spec.models[0].name)
            for it in self.world.hosts[host].running
            if it.instance[0] == other and it.store.name != "mine"
        }
        return self.kept[other, host] | running

    def gateway(self, owner, *, declared=False):
        """Set up by the role now, or by the owner's next deploy."""
        settings = {"port": 11400 + OWNERS.index(owner)}
        if declared:
            self.configure(owner, gateway={"node": "gpu1", **settings})
        else:
            assert ask(self.world, self.world.hosts["gpu1"], "gateway", {"owner": owner, **settings})["errors"] == []

    def declare(self, owner, name, **words):
        self.instances[owner][name] = {**DEFAULTS, **self.instances[owner].get(name, {}), **words}

    def undeclare(self, owner, name):
        self.instances[owner].pop(name, None)

    def rename(self, owner, old, new, *, purge=False):
        if old in self.instances[owner]:
            self.instances[owner][new] = self.instances[owner].pop(old)
            if purge:
                self.instances[owner][old] = {**self.instances[owner][new], "state": "purged"}

    def configure(self, owner, **settings):
        self.settings[owner].update(settings)

    def rewrite_source(self, model):
        self.edits += 1
        for host in self.world.hosts.values():
            self._write_source(host, model)

    def delete_source(self, model, host=None):
        for it in (it for it in self.world.hosts.values() if host in (None, it.name)):
            (it.folder / SOURCES[model]).unlink(missing_ok=True)
            if model == "vllm":
                shutil.rmtree(it.folder / "sources/v", ignore_errors=True)

    def delete_model(self, host, name):
        shutil.rmtree(
            self.world.hosts[host].state / "models/ollama/manifests/registry.ollama.ai/library" / name,
            ignore_errors=True,
        )
        self._check_status(self.world.hosts[host])

    def strike(self, host, number, condition):
        if running := self.world.hosts[host].running:
            running[number % len(running)].condition = condition
            self._check_status(self.world.hosts[host])

    def reach(self, host, *, up):
        self.world.hosts[host].up = up

    def fill_disk(self, host):
        self.world.hosts[host].fill()

    def lose_ledger(self, host):
        (self.world.hosts[host].state / "ledger.json").unlink(missing_ok=True)

    def _check_status(self, host):
        for server in ask(self.world, host, "list", {"health": True})["instances"]:
            if server["healthy"] and not server.get("rank"):
                process = host.listener(server["port"])
                serves = process and would_serve(process, f"Bearer {process.revision.spec.api_key}")
                require(serves, "status calls a server healthy that cannot serve", server["name"])

    def fleet(self, owner):
        """None for a spec that is refused."""
        with contextlib.suppress(SpecError):
            return read_fleet(spec_of(owner, self.instances[owner], self.settings[owner]))

    def deploy(self, owner, fault=None, at=0):
        """The fault strikes just before the run's effect of that number."""
        fleet, instances = self.fleet(owner), self.instances[owner]
        if fleet is None:
            return None
        if fleet.clean or any(it["state"] == "purged" for it in instances.values()):
            self._let_go(owner)
        rollout = Run(self, owner, fleet, fault, at).run()
        if fleet.clean or any(it["state"] == "purged" for it in instances.values()):
            self._let_go(owner)
        return rollout

    def _let_go(self, owner):
        for host in self.world.hosts:
            kept = self.kept[owner, host]
            kept -= {key for key in kept if not promises.names(owner, self.instances[owner], key)}

    def mend(self):
        """The faults end, but for what they have left behind."""
        self._restore_sources()
        for host in self.world.hosts.values():
            host.up, host.full = True, False
        for words in (it for instances in self.instances.values() for it in instances.values()):
            words["doomed"] = False

    def settle(self):
        """Then one run of each owner converges."""
        self.mend()
        for owner in (it for it in OWNERS if self.instances[it] or self.settings[it]):
            if rollout := self.deploy(owner):
                errors = [error for _, error in rollout.errors]
                require(all(_is_clash(it, rollout.plan) for it in errors), "a run fails with no fault", errors)
                if not errors:
                    self._check_converged(owner, rollout.plan)

    def _check_converged(self, owner, plan):
        again = Run(self, owner, plan.fleet).plan()
        # A server that waited for room or for its turn may have got it only now.
        has_got_on = {*plan.unplaced, *plan.refused} - {*again.plan.unplaced, *again.plan.refused}
        require(not again.pending or has_got_on, "one run does not converge", again.pending)
        good = promises.service(self.world, owner)[0]
        for name in plan.allocations:
            server = plan.requests[name].server
            serves = name in good[name.rpartition("-")[0]]
            sizes = {len(it.peers) or 1 for it in promises.running(self.world, owner) if it.revision.name == name}
            require(not serves or server.nodes in sizes, "a group has another size than declared", name)
            require(serves == (server.state == "started"), "a server is not as declared", name, again.text)
        for host in self.world.hosts.values():
            known = {(it.name, it.port) for it in again.plan.nodes[host.name].instances if it.owner == owner}
            orphans = {(it.revision.name, it.revision.port) for it in host.running if it.instance[0] == owner} - known
            require(not orphans, "a server runs that is on no record", orphans)


@contextlib.contextmanager
def simulation(*cards):
    """Each argument has one host's cards."""
    with simulated(cards) as world:
        yield Simulation(world)
