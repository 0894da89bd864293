"""One deploy, stepped as a front end steps it, with a fault on the way and the promises checked at every change."""

import itertools
import os
import shutil

from ansible_collections.gpufleet.llm.plugins.module_utils._model.facts import Node
from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import Answer, Upload, request_of
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control import rollout as control
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.uploads import files_of
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.outcome import plan_data
from ansible_collections.gpufleet.llm.plugins.plugin_utils._plan.requests.questions import questions
from tests.sim import promises
from tests.sim.edges import ask
from tests.sim.promises import require
from tests.sim.world import Killed

FAULTS = ("kill", "interrupt", "lose node", "fill disk", "dead", "hung", "erroring", "other owner")
PATIENCE_S = 500  # less than the gateway's drain_timeout


class Run:
    def __init__(self, simulation, owner, fleet, fault=None, at=0):
        self.simulation, self.world, self.owner, self.fleet = simulation, simulation.world, owner, fleet
        self.instances, self.fault, self.left = simulation.instances[owner], fault, at
        self.harmed = set()  # instances of which a fault has hit a server
        self.stopped = self.yields = self.has_hung = self.has_deleted = self.had_gateway = False
        self.floors, self.failing, self.data, self.listed = {}, set(), {}, {}
        self.rollout, self.protected, self.served = None, [], {}

    def _before_effect(self, _name):
        self.left -= 1
        if self.left or not self.fault:
            return
        world, fault = self.world, self.fault
        self.stopped, self.yields = fault in ("kill", "interrupt"), fault == "other owner"
        world.killed = fault in ("kill", "lose node")
        world.host.up = fault != "lose node"
        if fault == "fill disk":
            world.host.fill()
        elif fault in ("dead", "hung", "erroring") and (running := world.host.running):
            victim = running[-1 - world.effects % 3 % len(running)]
            victim.condition, self.has_hung = fault, fault != "dead"
            self.harmed.add(victim.instance)

    def _after_change(self, change, process):
        world, host = self.world, self.world.host
        require(change == "route" or not self.has_deleted, "data was deleted before the other changes were verified")
        if change == "start":
            promises.check_bookings(host, [(it.revision.devices, it.revision.port) for it in host.running])
            if not process.revision.fetching:
                self.simulation.note_use(process)
        elif change == "stopping":
            require(process.revision.owner == self.owner, "another owner's server was stopped", process.revision.name)
            proxy, verified = promises.gateway_of(world, self.owner), not process.revision.fetching
            is_well = process.condition == "well" and process.peers_are_well
            if proxy and proxy.host.up and verified and is_well and self._sees(proxy.host):
                is_cut = proxy.has_requests_with((*process.peers, process)[0]) and process.instance not in self.harmed
                require(not is_cut, "a server was stopped in the middle of a request", process.revision.name)
        else:
            self._check_service()

    def _sees(self, host):
        return any(it.name == host.name and it.reachable for it in self.rollout.nodes)

    def _check_service(self):
        proxy = promises.gateway_of(self.world, self.owner)
        if proxy and not self._sees(proxy.host):  # it is neither drained nor given a new key
            return
        good, bad = promises.service(self.world, self.owner)
        wrong = [it.revision.name for it in bad - self.failing if it.revision.spec.api_key]
        require(not wrong, "a server is sent the wrong key", wrong)
        if self.had_gateway and not proxy:  # clients know no other address
            good.clear()
        for name, floor in self.floors.items():
            is_kept = len(good[name]) >= floor or (self.owner, name) in self.harmed
            require(is_kept, "service is worse than the plan's impact", name, self.rollout.text)

    def _send(self, host, order):
        """None for a node that is lost."""
        if not host.up:
            return None
        operation, args = request_of(order)
        if isinstance(order, Upload):
            args["staged"] = str(self.world.folder / "staged")
            os.makedirs(args["staged"], exist_ok=True)
            for number, file in enumerate(files_of(order)):
                shutil.copyfile(file, f"{args['staged']}/{number}")
        self.world.before_effect, self.world.after_change = self._before_effect, self._after_change
        earlier, stage = host.running, getattr(order, "stage", None)
        try:
            answer = read(Answer, ask(self.world, host, operation, args), lenient=True)
        except Killed:
            return None
        self.has_deleted |= any(line.startswith("delete ") for line in answer.summary)
        if isinstance(order, Upload) and not answer.errors:
            self.simulation.kept[self.owner, host.name].add(promises.COPY)
        for process in (it for it in host.running if it not in earlier):
            process.announced = not (answer.errors or stage) or process.revision.verified_at is not None
        for process in host.running if stage and stage.phase == "commit" and not answer.errors else ():
            process.announced |= process.revision.made_by == stage.staging
        return answer

    def _read(self):
        asked = questions(self.fleet)
        answers = {name: self._send(host, asked) for name, host in self.world.hosts.items()}
        require(not any(it.errors for it in answers.values() if it), "a node cannot be read", answers)
        nodes = [it.facts if it else Node(name, reachable=False) for name, it in answers.items()]
        for node in nodes:  # in a swap that was interrupted, each still has a claim on the other's card
            promises.check_bookings(
                node, [(it.devices, it.port) for it in node.instances if it.status != "interrupted"]
            )
        return nodes

    def _approve(self):
        """What the plan says is taken as the promise."""
        plan, world = self.rollout.plan, self.world
        data = plan_data(plan)
        good, self.failing = promises.service(world, self.owner, announced=True)
        proxy = promises.gateway_of(world, self.owner)
        own = [(node.name, it) for node in plan.nodes.values() for it in node.instances if it.owner == self.owner]
        left_out = {it.name for _, it in own if it.status == "interrupted"}.union(
            promises.drained(proxy) if proxy else ()
        )
        self.floors = promises.floors(good, self.instances, data["impact"], left_out)
        self.served = good
        drained = world.hosts.get(self.simulation.settings[self.owner].get("drain"))
        for it in (it for it in drained.running if it.revision.member) if drained and not drained.up else ():
            warned = (line for line in data["warnings"] if "ends with no rollback" in line)
            if it.revision.owner == self.owner and any(line.startswith(f"{it.revision.name} ") for line in warned):
                self.harmed.add(it.instance)
        self.had_gateway = bool(proxy and self._sees(proxy.host))
        unverified = [name for name, it in data["impact"].items() if "no verified replica" in it["why"]]
        for name, host in itertools.product(unverified, filter(self._sees, world.hosts.values())):
            serving = promises.verified_on(host, (self.owner, name))
            require(not serving, "a server that serves is given up for having been interrupted", serving)
        draining = [name for name, it in data["impact"].items() if "left a drain" in it["why"]]
        for name in draining:
            hosts = promises.draining_on(world, self.owner, name)
            require(not all(map(self._sees, hosts)), "the plan blames a drain that no unread node has", name)
        self.protected = [(host, it.name) for host, it in own if it.protect]
        for it in data["deletes"]:
            self.listed.setdefault(it["node"], set()).add(it["name"])
        for name, impact in data["impact"].items() if self.had_gateway else ():
            words = self.instances.get(name)
            is_planned = impact["effect"] == "outage" and name not in (*unverified, *draining)
            if is_planned and words and (words["state"], words["replicas"]) == ("started", 1):
                room = promises.idle_room(world, plan, name, words, self.simulation.settings[self.owner].get("drain"))
                may_move = good[name] and not any(it.startswith(f"{name}-") for _, it in self.protected)
                require(not (room and may_move), "an outage is planned beside room for a successor", name, room)

    def _note_data(self):
        self.data = {name: promises.data_on(host) for name, host in self.world.hosts.items()}

    def _check_data(self):
        before = self.data
        self._note_data()
        for name, after in self.data.items():
            kept = self.simulation.kept_by_others(self.owner, name)
            listed, used = self.listed.get(name, ()), promises.in_use(self.world.hosts[name])
            promises.check_data(self.owner, self.instances, before[name], after, listed, kept, used)

    def _check_protected(self):
        for host, name in self.protected:
            left = {
                (it["owner"], it["name"]) for it in ask(self.world, self.world.hosts[host], "list", {})["instances"]
            }
            require((self.owner, name) in left, "a protected server was removed or moved", name, host)

    def _check_deletions(self):
        for host, names in self.listed.items() if not self.rollout.errors else ():
            left = [name for name in names if ("default", name) in self.data[host]]
            require(not left, "a model is still there that the plan has deleted", host, left)

    def _check_groups(self):
        """After a run that nothing has disturbed, though it may have failed."""
        plan, good = self.rollout.plan, promises.service(self.world, self.owner)[0]
        for name in {it for _, it in plan.followers if plan.requests[it].server.state == "started"}:
            instance = name.rpartition("-")[0]
            is_lost = name in self.served.get(instance, ()) and name not in good[instance]
            require(
                not is_lost or (self.owner, instance) in self.harmed,
                "a group that served does so no more",
                name,
                self.rollout.errors,
            )
        for it in promises.running(self.world, self.owner):
            is_new = it.revision.member and it not in self.earlier and not it.revision.verified_at
            require(not is_new or (it.announced and it.peers), "a part of a group is left running", it.revision.name)
        proxy = promises.gateway_of(self.world, self.owner)
        routed = (it for _, it, _ in (proxy.open_routes() if proxy else ()) if it)
        require(not any(it.follows for it in routed), "a follower is routed to")

    def _trip(self):
        answers = {}
        for name, order in self.rollout.orders.items():
            if not self.stopped and (answer := self._send(self.world.hosts[name], order)):
                answers[name] = answer
        if self.yields:
            self.yields, began = False, self.world.now
            self._check_data()
            self.simulation.deploy(self.simulation.other(self.owner))
            self._note_data()
            self.began += self.world.now - began
        return answers

    def plan(self):
        self.rollout = control.begin(self.fleet, self._read())
        while not self.rollout.text:
            self.rollout = control.advance(self.rollout, self._trip())
        return self.rollout

    def run(self):
        self.began, self.earlier = self.world.now, promises.running(self.world, self.owner)
        self._note_data()
        self.plan()
        self._approve()
        while self.rollout.orders and not self.stopped:
            answers = self._trip()
            self.rollout = self.rollout if self.stopped else control.advance(self.rollout, answers)
        self.left = 0  # a fault that has not struck yet is not to hit a later reading
        self._check_data()
        self._check_protected()
        if not self.fault and all(it.up and not it.full for it in self.world.hosts.values()):
            self._check_groups()
            self._check_deletions()
        took = self.world.now - self.began
        require(took < PATIENCE_S or self.has_hung, "the run waited for what was known never to come", round(took))
        return self.rollout
