"""An HAProxy that reads the real configuration and takes the real commands. Every open slot is always busy."""

import base64
import re
from dataclasses import dataclass

from ansible_collections.gpufleet.llm.plugins.module_utils._node.gateway.daemon import CONFIGURATION, HaproxyProcess
from ansible_collections.gpufleet.llm.plugins.module_utils._render.haproxy import KEYS
from tests.sim.promises import require

REQUEST_S = 3


@dataclass
class Slot:
    address: str
    enabled: bool
    closed_at: float = 0
    last: object = None  # the server that it had requests with as it closed


class Proxy:
    def __init__(self, world, host, folder):
        self.world, self.host, self.slots, self.headers, self.models, self.old_workers = world, host, {}, {}, {}, []
        text = (folder / CONFIGURATION).read_text()
        self.outline = re.search(r"description (\w+)", text)[1]
        self.models = dict(re.findall(r"use_backend (\w+) if { var.txn.model. -m str (\S+) }", text))
        for section in text.split("\nbackend ")[1:]:
            backend = section.partition("\n")[0]
            header = re.search(r"set-header Authorization (\S+)", section)
            self.headers[backend] = header and header[1].encode().decode("unicode_escape")
            for name, address, disabled in re.findall(r"server (s\d+) (\S+)( disabled)?", section):
                self.slots[backend, name] = Slot(address, not disabled)
        self.keys = dict(map(str.split, (folder / KEYS).read_text().splitlines())) if KEYS in text else {}

    def server(self, slot):
        address, _, port = slot.address.rpartition(":")
        host = next((it for it in self.world.hosts.values() if it.address == address), self.host)
        return host.listener(int(port))

    def close(self, slot):
        if slot.enabled:
            slot.enabled, slot.closed_at, slot.last = False, self.world.now, self.server(slot)

    def is_busy(self, slot):
        if slot.enabled:
            return self.server(slot) is not None
        condition = slot.last.condition if slot.last else "dead"
        return condition == "hung" or (condition == "well" and self.world.now < slot.closed_at + REQUEST_S)

    def open_routes(self):
        """(model, server, the header that it gets); the server is None if nothing listens."""
        for (backend, _), slot in self.slots.items():
            if slot.enabled:
                header = self.headers[backend]
                if header and KEYS in header:
                    header = base64.b64decode(self.keys[re.search(r"str\((\w+)\)", header)[1]]).decode()
                yield self.models[backend], self.server(slot), header

    def has_requests_with(self, process):
        slots = (it for worker in (self, *self.old_workers) for it in worker.slots.values() if it.enabled or it.last)
        return any(self.is_busy(it) and (self.server(it) if it.enabled else it.last) is process for it in slots)

    def stat(self):
        rows = (
            f"{backend},{name},{it.address},{'UP' if it.enabled else 'MAINT'},{int(self.is_busy(it))},2"
            for (backend, name), it in self.slots.items()
        )
        return "\n".join(["# pxname,svname,addr,status,scur,type", *rows])

    def set(self, words):
        if words[0] == "map":
            self.keys[words[2]] = words[3]
            return
        slot = self.slots[tuple(words[1].split("/"))]
        if words[2] == "addr":
            slot.address = f"{words[3]}:{words[5]}"
        elif words[3] == "ready":
            slot.enabled = True
        elif words[3] == "maint":
            self.close(slot)


class MemoryHaproxy(HaproxyProcess):
    def __init__(self, world, folder, *, under_systemd):
        super().__init__(folder, under_systemd=under_systemd)
        self.world, self.running = world, world.host.gateways

    def _ask(self, command):
        proxy = self.running.get(self.folder.name)
        if proxy is None:
            return ""
        if command == "show proc":
            proxy.old_workers = [it for it in proxy.old_workers if any(map(it.is_busy, it.slots.values()))]
            return "".join(f"{number} worker \n" for number in range(len(proxy.old_workers) + 1))
        worker, verb, *words = command.split()
        if verb == "set":
            self.world.effect("set")
            proxy.set(words)
            self.world.after_change("route", None)
            return ""
        if words[0] == "stat":
            return (proxy if worker == "@1" else proxy.old_workers[int(worker[2:]) - 1]).stat()
        if words[0] == "map":
            return "\n".join(f"0x0 {lane} {header}" for lane, header in proxy.keys.items())
        return f"description: {proxy.outline}"

    def check(self, program, configuration):
        pass

    def load(self, program, outline):
        self.world.effect("reload")
        old, new = self.running.get(self.folder.name), Proxy(self.world, self.world.host, self.folder)
        if old:
            has_new_models = set(old.models.values()) != set(new.models.values())
            has_grown = len(new.slots) / len(new.models or [0]) > len(old.slots) / len(old.models or [0])
            require(has_new_models or has_grown, "the gateway was reloaded, which can lose a request")
            for slot in old.slots.values():
                old.close(slot)
            new.old_workers = [old, *old.old_workers]
        self.running[self.folder.name] = new
        self.world.after_change("route", None)
