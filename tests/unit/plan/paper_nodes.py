"""Nodes that exist only as facts. They decide with the node's own code, and count what they hold by themselves."""

import math
from collections import Counter, defaultdict
from dataclasses import replace

from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.decision import decide, read_orders
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.filters import draft, platform_of, refusal
from ansible_collections.gpufleet.llm.plugins.module_utils._allocate.slots import slots_of
from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Workload
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import spec_hash

PREDECESSOR = "predecessor"  # the owner of a server that a surge has succeeded, until the node's next orders


class PaperNodes:
    def __init__(self, nodes):
        self.nodes = {node.name: node for node in nodes}
        self.seen = Counter()

    def _sharing_a_loopback(self, node):
        return [it for it in self.nodes.values() if it is node or (it.network_id and it.network_id == node.network_id)]

    def read(self, name):
        node = self.nodes[name]
        peers = self._sharing_a_loopback(node)
        served = (held.port for it in peers for held in it.instances if held.port and held.status == "running")
        return replace(node, listening=tuple({*served, *(port for it in peers for port in it.listening)}))

    def facts(self):
        return [self.read(name) for name in self.nodes]

    def carry_out(self, batch):
        """The nodes of a batch work at once, so each may find the others as they were."""
        for name, orders in batch.items():
            if orders.routes is None:
                self._keep(name, [it for it in self.nodes[name].instances if it.owner != PREDECESSOR])
        found = {name: self.read(name) for name in batch}
        for name, orders in batch.items():
            if orders.routes is None:
                self._converge(found[name], read_orders(plain(orders, secrets=True)))
            else:
                gateways = tuple(
                    replace(it, routes=orders.routes, stopped=orders.stopped) for it in self.nodes[name].gateways
                )
                self.nodes[name] = replace(self.nodes[name], gateways=gateways)

    def _keep(self, name, workloads):
        self.nodes[name] = replace(self.nodes[name], instances=tuple(workloads))

    def _converge(self, node, orders):
        decision = decide(orders, orders.instances, node)
        assert not decision.refused
        assert {name: it.allocation for name, it in decision.intents.items() if it.allocation} == orders.allocations
        for group in decision.groups:
            intents = [decision.intents[name] for name in group.members]
            self.seen.update(["surges"] * sum(it.surges for it in intents) + ["groups"] * (len(intents) > 1))
            self._change(node, orders.owner, intents)
            self._assert_not_overbooked(self.nodes[node.name])
        self._change(node, orders.owner, [it for it in decision.intents.values() if not it.steps])

    def _change(self, node, owner, intents):
        gone = {(owner, it.server.name) for it in intents}
        gone |= {(None, it.allocation.takes_over) for it in intents if it.allocation and it.server.state == "started"}
        held = [it for it in self.nodes[node.name].instances if (it.owner, it.name) not in gone]
        held += [replace(it.old, owner=PREDECESSOR) for it in intents if it.surges]
        self._keep(node.name, held + [self._started(node, owner, it) for it in intents if it.allocation])

    def _started(self, node, owner, intent):
        server, allocation, platform = intent.server, intent.allocation, platform_of(node, intent.old)
        cards = {slot.id: slot.card for slot in slots_of(node.gpus)}
        bound = [(binding, cards[binding.id]) for binding in allocation.devices]
        assert not (intent.renews and refusal(draft(server, platform.runtime, bound), platform))
        return Workload(
            name=server.name,
            owner=owner,
            sku=server.sku,
            cpus=server.cpus,
            memory_mib=server.memory,
            watts=server.watts,
            pool=server.pool or "",
            devices=allocation.devices,
            port=allocation.port,
            address=node.addresses.get(server.bind, server.bind),
            engine=server.engine,
            models=tuple(model.name for model in server.models),
            status="running" if server.state == "started" else "stopped",
            spec=plain(server),
            spec_hash=spec_hash(server, owner),
            runtime=platform.runtime,
        )

    def _held(self, node):
        """A stopped server has claims on what it will take over once it is started."""
        awaited = {it.spec.get("replaces") for it in node.instances if it.spec and it.status == "stopped"}
        return [it for it in node.instances if it.name not in awaited]

    def _assert_not_overbooked(self, node):
        held = self._held(node)
        assert sum(it.cpus for it in held) <= (node.cpus or math.inf)
        assert sum(it.memory_mib for it in held) <= (node.memory_mib or math.inf)
        peers = self._sharing_a_loopback(node)
        ports = [it.port for peer in peers for it in self._held(peer) if it.port]
        assert len(ports) == len(set(ports) - {port for peer in peers for port in peer.listening})
        on_card = defaultdict(list)
        for workload in held:
            for binding in workload.devices:
                on_card[binding.id].append((workload, binding))
        for slot in slots_of(node.gpus):
            claims = on_card[slot.id]
            if any(binding.sharing in ("exclusive", "mig") for _, binding in claims):
                beside = [binding.memory_mib for it, binding in claims if it.name == "desktop"]
                assert len(claims) - len(beside) == 1
                assert sum(beside) <= max(512, (slot.memory_mib or 0) / 10)
            elif slot.memory_mib:
                assert sum(binding.memory_mib for _, binding in claims) <= slot.memory_mib
