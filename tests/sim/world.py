"""Machines, a clock and faults. Files are real, on a file system in memory, so links and locks are too."""

import errno
import os
from dataclasses import dataclass, field
from pathlib import Path

# Each machine's own root, as its specs name it: the process changes folder as it plays one or another.
HERE = "/proc/self/cwd"
CARD_MIB = 24000


class Killed(BaseException):
    """The node's process has ended. Every later effect raises this again, so `finally` gets nothing done."""


class BrokenPromiseError(AssertionError):
    """Its first argument names the rule."""


@dataclass(eq=False)
class Process:
    host: "Host"
    revision: object
    store: Path
    environment: dict
    pid: int
    condition: str = "well"  # or hung, erroring or dead
    announced: bool = False  # the orders that started it have been answered
    weights: Path | None = None  # what vLLM has loaded
    peers: tuple = ()  # the members that it has met, the leader first. It meets no others.

    @property
    def follows(self):
        return self.revision.member is not None and self.revision.member.rank > 0

    @property
    def takes_requests(self):
        return self.revision.member is None or self.peers[:1] == (self,)

    @property
    def peers_are_well(self):
        return self.revision.member is None or {it.condition for it in self.peers} == {"well"}

    @property
    def instance(self):
        return self.revision.owner, self.revision.name.rpartition("-")[0]


@dataclass(eq=False)
class Host:
    name: str
    folder: Path
    address: str
    cards: list
    up: bool = True
    full: bool = False
    had_reserve: bool = False
    processes: dict = field(default_factory=dict)  # by generation, also those that have died
    guarded: set = field(default_factory=set)  # the generations that have firewall rules
    gateways: dict = field(default_factory=dict)  # by owner

    @property
    def state(self):
        return self.folder / "state"

    @property
    def settings(self):
        return {"runtime": "systemd", "state_dir": str(self.state), "gpus": self.cards}

    @property
    def running(self):
        return [it for it in self.processes.values() if it.condition != "dead"]

    @property
    def is_full(self):
        """Deleting the reserve frees what it held."""
        return self.full and not (self.had_reserve and not (self.state / "reserve").exists())

    def fill(self):
        self.full, self.had_reserve = True, (self.state / "reserve").exists()

    def listener(self, port):
        return next((it for it in self.running if it.revision.port == port), None)


class World:
    def __init__(self, folder, cards):
        """`cards` has each host's card models."""
        self.folder, self.now, self.effects, self.pids = Path(folder), 1.8e9, 0, 100
        self.hosts = {}
        for number, models in enumerate(cards, 1):
            declared = [
                {"id": f"GPU-{letter}", "vendor": "nvidia", "model": model, "memory_mib": CARD_MIB}
                for letter, model in zip("abcdefgh", models)
            ]
            host = Host(f"gpu{number}", self.folder / f"gpu{number}", f"10.0.0.{number}", declared)
            self.hosts[host.name] = host
            host.folder.mkdir()
        self.host = None  # whose code is running
        self.killed = False
        self.timers = []
        self.before_effect = self.after_change = lambda *_: None

    def enter(self, host):
        self.host, self.killed = host, False
        os.chdir(host.folder if host else self.folder)

    def at(self, address):
        """The host that the running one reaches there."""
        return next((it for it in self.hosts.values() if it.address == address), self.host)

    def time(self):
        self.now += 0.001
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 0.5)  # polling more often would only cost time
        for act in self.timers:
            act()

    def effect(self, name):
        """A node's code is about to do something that lasts."""
        if self.host and not self.killed:
            self.effects += 1
            self.before_effect(name)
        if self.host and self.killed:
            raise Killed

    def write(self):
        if self.host and self.host.is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
