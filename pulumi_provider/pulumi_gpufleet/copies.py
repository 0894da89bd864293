"""Models that are copied from the controller."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from pathlib import Path

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError, SpecError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.requests import Model
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import plain
from ansible_collections.gpufleet.llm.plugins.module_utils._model.server import Server

from .inputs import NodeInputs
from .presence import call_node
from .transport import ask


def _files(model: Model) -> dict[str, Path]:
    """By their path under the upload's folder."""
    source = Path(str(model.source)).expanduser()
    if not source.exists():
        raise GpufleetError(f"model {model.name}: {source.absolute()} does not exist on the controller.")
    found = sorted(source.rglob("*")) if source.is_dir() else [source]
    inside = {path: path.relative_to(source) for path in found if path.is_file()}
    return {str(model.upload_name / part): path for path, part in inside.items() if ".git" not in part.parts}


def signature(model: Model) -> str:
    seen = [(name, path.stat().st_size, path.stat().st_mtime_ns) for name, path in _files(model).items()]
    return hashlib.sha256(repr(seen).encode()).hexdigest()[:16]


def signatures(models: Iterable[Model], path: str) -> list[str]:
    """As inputs, they make a changed file a change of the resource."""
    try:
        return [signature(model) for model in models if model.copy]
    except GpufleetError as error:
        raise SpecError([(path, str(error))]) from None


def send_for(node: NodeInputs, servers: Iterable[Server]) -> None:
    for model in dict.fromkeys(it for server in servers if server.state != "absent" for it in server.models if it.copy):
        _send(node, model)


def _send(node: NodeInputs, model: Model) -> None:
    args = {"model": plain(model), "signature": signature(model)}
    if not call_node(node, "has_upload", args)["present"]:
        files = _files(model)
        sizes = {name: path.stat().st_size for name, path in files.items()}
        ask(node, "receive_upload", {**args, "sizes": sizes}, list(files.values()))
