"""Asking a node that may be shelved, preempted or gone. One that merely does not answer is never taken for gone."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._model.orders import (
    Answer,
    Compare,
    Order,
    Upload,
    request_of,
)
from ansible_collections.gpufleet.llm.plugins.module_utils._model.requests import Model
from ansible_collections.gpufleet.llm.plugins.module_utils._model.schema import read
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.transport import UnreachableError, ask
from ansible_collections.gpufleet.llm.plugins.plugin_utils._control.uploads import files_of, source_of

from .inputs import NodeInputs

GONE = "GPUFLEET_GONE"
_REMEMBERED_S = 20


class AwayError(GpufleetError):
    """The node is known not to run. `status` is what its servers read as; `declared` says that the user said so."""

    def __init__(self, message: str, status: str, *, declared: bool = True) -> None:
        super().__init__(message)
        self.status, self.declared = status, declared


def _explained(node: NodeInputs, error: UnreachableError) -> GpufleetError:
    if node.name in os.environ.get(GONE, "").replace(",", " ").split():
        return AwayError(f"{node.name} is gone.", "absent")
    if node.server:
        from .cloud import server_status  # openstacksdk is large, and optional

        try:
            status = server_status(node.server)
        except GpufleetError as also:
            return UnreachableError(f"{error}\nIts cloud could not be asked about it: {also}")
        if status in ("DELETED", "SHUTOFF", "SHELVED", "SHELVED_OFFLOADED", "PAUSED", "SUSPENDED", "EXPIRED"):
            message = f"the server of {node.name} is {status}. `pulumi up --refresh` brings it back."
            return AwayError(message, "absent" if status == "DELETED" else "stopped", declared=False)
    return UnreachableError(f"{error}\nIf it is gone for good, run again with {GONE}={node.name} in the environment.")


def _call_node(
    node: NodeInputs, operation: str, args: Mapping[str, Any], files: Sequence[Path] = (), *, check: bool = False
) -> dict[str, Any]:
    if node.state != "active":
        raise AwayError(f"{node.name} is {node.state}.", "stopped" if node.state == "shelved" else "absent")
    try:
        return ask(node, operation, args, files, check=check)
    except UnreachableError as error:
        raise _explained(node, error) from None


@dataclass
class _Reading:
    lock: threading.Lock = field(default_factory=threading.Lock)
    outcome: dict[str, Any] | GpufleetError | None = None
    until: float = 0


_readings: dict[str, _Reading] = {}


def call_node(
    node: NodeInputs, operation: str, args: Mapping[str, Any], files: Sequence[Path] = (), *, check: bool = False
) -> dict[str, Any]:
    try:
        return _call_node(node, operation, args, files, check=check)
    finally:
        if operation == "converge" and not check:
            _readings.clear()


def send(node: NodeInputs, order: Order) -> Answer:
    files = files_of(order) if isinstance(order, Upload) else ()
    return read(Answer, call_node(node, *request_of(order), files), lenient=True)


def send_copies(node: NodeInputs, owner: str, models: Iterable[Model]) -> None:
    sources = {model.upload_folder: source_of(model) for model in models if model.copy}
    if sources:
        for folder, has in send(node, Compare({name: it.signature for name, it in sources.items()})).digests.items():
            send(node, sources[folder].upload(has, owner))


def cached_call(node: NodeInputs, operation: str, args: Mapping[str, Any]) -> dict[str, Any]:
    """For a question that changes nothing. A node's resources share the answer, so a refresh asks each node once."""
    reading = _readings.setdefault(f"{node!r} {operation} {json.dumps(args)}", _Reading())
    with reading.lock:
        if reading.outcome is None or time.monotonic() > reading.until:
            try:
                reading.outcome = _call_node(node, operation, args)
            except GpufleetError as error:
                reading.outcome = error
            reading.until = time.monotonic() + _REMEMBERED_S
        if isinstance(reading.outcome, GpufleetError):
            raise reading.outcome
        return reading.outcome


def await_boot(node: NodeInputs) -> None:
    deadline = time.monotonic() + node.wait
    while time.monotonic() < deadline:
        try:
            ask(node, "list", {"health": False})
        except UnreachableError:
            time.sleep(2)
        else:
            return
