"""On the controller: the shapes of models whose files are here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...module_utils._model.facts import Node
from ...module_utils._model.fleet import Fleet
from ...module_utils._model.shape import shape_key
from ...module_utils._node.models.shapes import read_local_shapes
from .._plan.requests.questions import declared


def with_local_shapes(fleet: Fleet, nodes: Sequence[Node]) -> list[Node]:
    """A model that is to be copied is read here. So is a path that no node was asked about, if it is here too."""
    servers = [server for server in declared(fleet) if server.is_estimated]
    asked = {key for node in nodes for key in (*node.models, *node.unread_models)} if servers else set()
    models = [
        model
        for server in servers
        for model in server.models
        if model.copy or (shape_key(model) not in asked and model.source and Path(model.source).exists())
    ]
    if not models:
        return list(nodes)
    shapes, why_not = read_local_shapes(models)
    return [
        replace(
            node,
            models={**{key: it for key, it in node.models.items() if key not in why_not}, **shapes},
            unread_models={**node.unread_models, **why_not},
        )
        for node in nodes
    ]
