"""Who keeps which stored data. What an owner has used or sent stays until that owner lets go of it."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from ..._model.orders import Orders
from ..host.files import locked, make_folder, read_text, write_atomic
from ..state import State

# By keeper, data keys. A keeper is an owner, or OWNER/TOKEN for a Pulumi Instance that has no replicas.
Keepers = dict[str, set[str]]
PRESUMED = "?"  # after an owner: what may be that owner's, with no record that the owner has used it


def idle_keeper(orders: Orders) -> str:
    return f"{orders.owner}/{orders.token}"


def _file(state: State) -> Path:
    return state.root / "models" / "keepers.json"  # beside the models, which may outlive the node


def read_keepers(state: State) -> Keepers | None:
    """None if there is no record, or it is damaged."""
    try:
        return {keeper: set(keys) for keeper, keys in json.loads(read_text(_file(state)) or "")["keepers"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


def write_keepers(state: State, keepers: Mapping[str, Set[str]]) -> None:
    kept = {keeper: sorted(keys) for keeper, keys in sorted(keepers.items()) if keys}
    make_folder(_file(state).parent)
    write_atomic(_file(state), json.dumps({"format": 1, "keepers": kept}))


@contextlib.contextmanager
def keepers_lock(state: State) -> Iterator[None]:
    """Held from deciding on a deletion until it is done, so that nothing is claimed in between."""
    state.create()
    with locked(state.root / "keepers.lock"):
        yield
