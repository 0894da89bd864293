"""One node: its state folder, runtimes and drivers, and the operations on a single generation."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from .._model.errors import GpufleetError
from .._model.facts import NodeSettings
from .._model.revision import Revision
from .._model.server import Server
from . import ledger
from .host import firewall
from .host.files import locked, read_text, remove_tree
from .ledger import Entry
from .models.base import EngineClient
from .models.registry import CLIENTS
from .probes.registry import CardReading, read_cards
from .runtimes.base import Runtime, Seen
from .runtimes.registry import RUNTIMES
from .state import State, read_revision

HIDDEN = "********"


class Machine:
    def __init__(self, name: str, settings: NodeSettings, *, read_only: bool) -> None:
        self.name, self.settings, self.read_only = name, settings, read_only
        self.state = State.locate(settings.state_dir)
        self.runtimes = {cls.name: cls(self.state, settings) for cls in RUNTIMES}
        self.clients = {engine: cls(self.state, read_only=read_only) for engine, cls in CLIENTS.items()}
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
        return list(dict.fromkeys(self.notes + [note for client in self.clients.values() for note in client.warnings]))

    def client(self, server: Server) -> EngineClient:
        return self.clients[server.engine]

    def choose_runtime(self, old: Revision | None) -> tuple[str, str]:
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

    def generations(self, skip: frozenset[str] = frozenset()) -> list[Revision]:
        """Every generation that exists, from the revisions kept with the servers."""
        texts: dict[str, str | None] = {}
        for runtime in self.readable:
            texts.update(runtime.kept())
        revisions = {generation: read_revision(text) for generation, text in texts.items() if generation not in skip}
        for path in self.state.saved():
            if path.parent.name not in skip:
                revisions[path.parent.name] = read_revision(read_text(path)) or revisions.get(path.parent.name)
        return list(filter(None, revisions.values()))

    def entries(self) -> dict[str, Entry]:
        """The ledger, with whatever it has lost rebuilt."""
        entries = ledger.load(self.state) or {}
        known = frozenset(generation for entry in entries.values() for generation in entry.lasting)
        lost = defaultdict(list)
        for revision in self.generations(skip=known):
            entry = entries.get(revision.instance)
            if entry is None or entry.step is None:
                lost[revision.instance].append(revision)
        for instance, revisions in lost.items():
            entries[instance] = ledger.rebuild([*revisions, *entries.get(instance, Entry()).generations])
        return entries

    @contextlib.contextmanager
    def editing(self) -> Iterator[dict[str, Entry]]:
        """The entries, to change in place under the ledger's lock."""
        self.state.create()
        with locked(self.state.root / "ledger.lock"):
            entries = self.entries()
            yield entries
            ledger.save(self.state, entries)

    def see(self, revision: Revision) -> Seen:
        return self.runtimes[revision.runtime].observe([revision])[revision.generation]

    def create(self, revision: Revision) -> None:
        self.state.save(revision)
        self.runtimes[revision.runtime].create(revision)

    def start(self, revision: Revision) -> None:
        firewall.guard(revision)
        self.runtimes[revision.runtime].start(revision)

    def stop(self, revision: Revision) -> None:
        self.runtimes[revision.runtime].stop(revision)
        firewall.unguard(revision)

    def discard(self, revision: Revision) -> None:
        self.runtimes[revision.runtime].discard(revision)
        firewall.unguard(revision)
        self.client(revision.spec).forget(revision)
        remove_tree(self.state.generation(revision))

    def hide_secrets(self, revision: Revision, text: str, shortest: int = 1) -> str:
        secrets = {*revision.spec.secrets, *(self.state.with_secrets(revision) or revision).spec.secrets}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= shortest:
                text = text.replace(secret, HIDDEN)
        return text

    def log(self, revision: Revision, lines: int | None = None) -> str:
        """Engines log their settings, so secrets are taken out."""
        return self.hide_secrets(revision, self.runtimes[revision.runtime].log(revision, lines))

    def evidence(self, revision: Revision) -> str:
        """The log for a diagnosis, which hiding a value such as 1 would make unreadable."""
        return self.hide_secrets(revision, self.runtimes[revision.runtime].log(revision), shortest=6)
