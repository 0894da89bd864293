"""Finding the containers of one state folder."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._model.revision import Revision
from ..._render.container import GENERATION, REVISION, STATE_DIR, serving_name, waiting_name
from ..host.docker_socket import EngineSocket, labels_of
from ..state import State


def is_ours(state: State, container: Mapping[str, Any]) -> bool:
    return labels_of(container).get(STATE_DIR) == str(state.root)


def of_generation(engine: EngineSocket, state: State, revision: Revision) -> list[dict[str, Any]]:
    """Summaries, its trial's among them."""
    return [it for it in engine.containers([f"{GENERATION}={revision.generation}"]) if is_ours(state, it)]


def find_container(engine: EngineSocket, state: State, revision: Revision) -> dict[str, Any] | None:
    for name in (serving_name(revision), waiting_name(revision)):
        found = engine.inspect(name)
        if found and is_ours(state, found) and labels_of(found).get(GENERATION) == revision.generation:
            return found
    renamed = [it for it in of_generation(engine, state, revision) if REVISION in labels_of(it)]
    return engine.inspect(renamed[0]["Id"]) if renamed else None
