"""One node: its state folder, runtimes and drivers, and the operations on a single generation."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from .._model.errors import GpufleetError
from .._model.facts import NodeSettings
from .._model.revision import Stamp
from .._model.server import Server
from . import ledger
from .host import firewall
from .host.files import locked, read_text, remove_tree
from .ledger import Entry
from .models.base import Driver
from .models.registry import DRIVERS
from .probes.registry import CardReading, read_cards
from .runtimes.base import Runtime, Seen
from .runtimes.registry import RUNTIMES
from .state import State, read_stamp

HIDDEN = "********"


class Machine:
    def __init__(self, name: str, settings: NodeSettings, *, read_only: bool) -> None:
        self.name, self.settings, self.read_only = name, settings, read_only
        self.state = State.locate(settings.state_dir)
        self.runtimes = {cls.name: cls(self.state, settings) for cls in RUNTIMES}
        self.drivers = {engine: cls(self.state, read_only=read_only) for engine, cls in DRIVERS.items()}
        self.notes: list[str] = []

    @cached_property
    def cards(self) -> CardReading:
        reading = read_cards(self.settings.gpus)
        self.notes += reading.warnings
        return reading

    @cached_property
    def unreadable(self) -> dict[str, str]:
        """Why, for each runtime that cannot be asked."""
        return {name: why for name, runtime in self.runtimes.items() if (why := runtime.unreadable())}

    @property
    def readable(self) -> list[Runtime]:
        return [runtime for name, runtime in self.runtimes.items() if name not in self.unreadable]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(self.notes + [note for driver in self.drivers.values() for note in driver.warnings]))

    def driver(self, server: Server) -> Driver:
        return self.drivers[server.engine]

    def choose_runtime(self, old: Stamp | None) -> tuple[str, str]:
        """A runtime, and why it is the one."""
        if self.settings.runtime == "auto" and old is None:
            passed_over: list[str] = []
            for name, runtime in self.runtimes.items():
                problem = runtime.unusable()
                if problem is None:
                    return name, " ".join([f"auto chose {name}.", *passed_over])
                passed_over.append(problem)
        name = old.runtime if old and self.settings.runtime == "auto" else self.settings.runtime
        if problem := self.runtimes[name].unusable():
            raise GpufleetError(f"the {name} runtime cannot be used. {problem}")
        return name, f"auto kept {name}." if self.settings.runtime == "auto" else f"{name} was asked for."

    def generations(self, skip: frozenset[str] = frozenset()) -> list[Stamp]:
        """Every generation that exists, from the stamps kept with the servers."""
        texts: dict[str, str | None] = {}
        for runtime in self.readable:
            texts.update(runtime.kept())
        stamps = {generation: read_stamp(text) for generation, text in texts.items() if generation not in skip}
        for path in self.state.saved():
            if path.parent.name not in skip:
                stamps[path.parent.name] = read_stamp(read_text(path)) or stamps.get(path.parent.name)
        return list(filter(None, stamps.values()))

    def entries(self) -> dict[str, Entry]:
        """The ledger, with whatever it has lost rebuilt."""
        entries = ledger.load(self.state) or {}
        known = frozenset(generation for entry in entries.values() for generation in entry.lasting)
        lost = defaultdict(list)
        for stamp in self.generations(skip=known):
            entry = entries.get(stamp.instance)
            if entry is None or entry.step is None:
                lost[stamp.instance].append(stamp)
        for instance, stamps in lost.items():
            entries[instance] = ledger.rebuild([*stamps, *entries.get(instance, Entry()).generations])
        return entries

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Entry]]:
        """The entries, to change in place under the ledger's lock."""
        self.state.create()
        with locked(self.state.root / "ledger.lock"):
            entries = self.entries()
            yield entries
            ledger.save(self.state, entries)

    def see(self, stamp: Stamp) -> Seen:
        return self.runtimes[stamp.runtime].observe([stamp])[stamp.generation]

    def create(self, stamp: Stamp) -> None:
        self.state.save(stamp)
        self.runtimes[stamp.runtime].create(stamp)

    def start(self, stamp: Stamp) -> None:
        firewall.guard(stamp)
        self.runtimes[stamp.runtime].start(stamp)

    def stop(self, stamp: Stamp) -> None:
        self.runtimes[stamp.runtime].stop(stamp)
        firewall.unguard(stamp)

    def discard(self, stamp: Stamp) -> None:
        self.runtimes[stamp.runtime].discard(stamp)
        firewall.unguard(stamp)
        self.driver(stamp.spec).forget(stamp)
        remove_tree(self.state.generation(stamp))

    def hide_secrets(self, stamp: Stamp, text: str, shortest: int = 1) -> str:
        secrets = {*stamp.spec.secrets, *(self.state.with_secrets(stamp) or stamp).spec.secrets}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, HIDDEN)
        return text

    def log(self, stamp: Stamp, lines: int | None = None) -> str:
        """Engines log their settings, so secrets are taken out."""
        return self.hide_secrets(stamp, self.runtimes[stamp.runtime].log(stamp, lines))

    def evidence(self, stamp: Stamp) -> str:
        """The log for a diagnosis, which hiding a value such as 1 would make unreadable."""
        return self.hide_secrets(stamp, self.runtimes[stamp.runtime].log(stamp), shortest=6)
