"""An HAProxy that reads the real routing table and takes the real commands. Every open server is always busy."""

import json
import re
from typing import NamedTuple

from ansible_collections.gpufleet.llm.plugins.module_utils._node.gateway.daemon import CONFIGURATION, HaproxyProcess
from ansible_collections.gpufleet.llm.plugins.module_utils._render.lua.program import TABLE
from tests.sim.promises import require

REQUEST_S = 3


class Closed(NamedTuple):
    address: str
    at: float
    server: object  # what it had requests with


class Proxy:
    def __init__(self, world, host, folder):
        self.world, self.host, self.open, self.closed, self.pieces = world, host, {}, [], []
        self.started = world.effects
        self.outline = re.search(r"description (\w+)", (folder / CONFIGURATION).read_text())[1]
        self.use((folder / TABLE).read_text())

    def server(self, address):
        address, _, port = address.rpartition(":")
        host = next((it for it in self.world.hosts.values() if it.address == address), self.host)
        process = host.listener(int(port))
        return process if process and (process.takes_requests or process.follows) else None  # a leader may still wait

    def use(self, text):
        table, before = json.loads(text), self.open
        self.digest, self.open = table["digest"], {it["address"]: it for it in table["servers"] if not it["draining"]}
        self.draining = [it["address"] for it in table["servers"] if it["draining"]]
        self.closed += [Closed(it, self.world.now, self.server(it)) for it in before if it not in self.open]

    def _ending(self):
        for it in self.closed:
            condition = it.server.condition if it.server else "dead"
            if condition == "hung" or (condition == "well" and self.world.now < it.at + REQUEST_S):
                yield it

    def open_routes(self):
        """(model, server, the header that it gets); the server is None if nothing listens."""
        for address, it in self.open.items():
            for model in it["models"]:
                yield model, self.server(address), it["api_key"] and f"Bearer {it['api_key']}"

    def has_requests_with(self, process):
        return any(it is process for it in (*map(self.server, self.open), *(it.server for it in self._ending())))

    def shown(self):
        busy = (f"busy {it.address}" for it in self._ending() if it.address not in self.open)
        return "\n".join([f"table {self.digest}", *busy])


class MemoryHaproxy(HaproxyProcess):
    def __init__(self, world, folder, *, under_systemd):
        super().__init__(folder, under_systemd=under_systemd)
        self.world, self.running = world, world.host.gateways

    def _ask(self, command):
        proxy = self.running.get(self.folder.name)
        if proxy is None:
            return ""
        if command == "show proc":
            return "1 worker \n"
        _worker, _, verb, *words = command.split()
        if verb == "add":
            proxy.pieces = [*proxy.pieces[: int(words[0])], words[1]]
        elif verb == "use":
            self.world.effect("set")
            proxy.use(bytes.fromhex("".join(proxy.pieces)))
            self.world.after_change("route", None)
        return f"description: {proxy.outline}" if verb == "info" else proxy.shown()

    def check(self, program, configuration):
        pass

    def load(self, program, outline):
        self.world.effect("start")
        require(self.folder.name not in self.running, "the gateway was reloaded for a change of its servers")
        self.running[self.folder.name] = Proxy(self.world, self.world.host, self.folder)
        self.world.after_change("route", None)

    def stop(self):
        self.world.effect("stop")
        self.running.pop(self.folder.name, None)
        self.world.after_change("route", None)
