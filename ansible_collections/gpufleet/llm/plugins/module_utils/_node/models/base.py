"""What converge asks of an engine that takes I/O: its models, and proof that it works."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from ..._engines.base import Verdict
from ..._model.errors import GpufleetError
from ..._model.requests import Model
from ..._model.revision import Revision
from ..._model.server import Server, Sku
from ..._model.stored import Stored
from ..state import State

# Runs a temporary server with no cards, and gives its revision once it answers.
Fetcher = Callable[[], AbstractContextManager[Revision]]
LogReader = Callable[[], str]
Deletable = tuple[Stored, Callable[[], None]]


@contextlib.contextmanager
def about(model: Model) -> Iterator[None]:
    try:
        yield
    except GpufleetError as error:
        raise GpufleetError(f"model {model.name}: {error}") from None


class EngineClient:
    def __init__(self, state: State, *, read_only: bool) -> None:
        self.state, self.read_only = state, read_only
        self.warnings: list[str] = []
        self.untidy = False  # a source was only touched, and is hashed on each run until a converge notes that

    def lacking(self, server: Server) -> list[Model]:
        """The models that are missing or changed. Needs no network and no server."""
        raise NotImplementedError

    def outdated(self, revision: Revision) -> list[str]:
        """A sentence for each, of one generation, which may serve other files than the store now has."""
        raise NotImplementedError

    def check(self, server: Server) -> None:
        """Refuse models that plainly cannot be fetched, changing nothing."""
        raise NotImplementedError

    def missing(self, revision: Revision) -> list[Model]:
        """The models of one generation whose files are gone."""
        raise NotImplementedError

    def overwritten(self, server: Server) -> list[Model]:
        """The models whose names the store has given to one from another source."""
        return []

    def download_size(self, sku: Sku, model: Model) -> int:
        """In bytes, as the host of a model that is not local lists them."""
        raise NotImplementedError

    def fetch(self, revision: Revision, fetcher: Fetcher) -> None:
        """Get what is lacking. What the running generation serves stays as it is."""
        raise NotImplementedError

    def answers(self, revision: Revision, timeout: float) -> bool:
        raise NotImplementedError

    def works(self, revision: Revision, timeout: float) -> bool:
        """For a group's leader that answers: whether its members compute."""
        raise NotImplementedError

    def verify(self, revision: Revision, log: LogReader, deadline: float) -> Verdict:
        """Load the warm models of a server that answers, by time.monotonic() `deadline`, and say where they run."""
        raise NotImplementedError

    def report(self, revision: Revision, log: LogReader) -> Verdict:
        """Where a running server's models are now, loading nothing."""
        raise NotImplementedError

    def settle(self, revision: Revision) -> None:
        """Put in place the models that were staged for a generation, now that it is verified."""

    def forget(self, revision: Revision) -> None:
        """Drop what was staged for a generation."""

    def stored(self) -> Iterator[Deletable]:
        """The models that gpufleet fetched into its own store. A models_dir is never listed."""
        raise NotImplementedError
