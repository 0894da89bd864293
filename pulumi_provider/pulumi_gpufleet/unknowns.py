"""Values that a preview does not know yet, such as the address of a server that is still to be created."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pulumi.output import Output, Unknown
from pulumi.runtime import rpc


def _is_unknown(value: Any) -> bool:
    return isinstance(value, (Unknown, Output)) or value == rpc.UNKNOWN


def _paths(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _paths(item, f"{path}.{name}" if path else str(name))
    elif isinstance(value, (list, tuple)):
        for at, item in enumerate(value):
            yield from _paths(item, f"{path}[{at}]")
    elif _is_unknown(value):
        yield path


def has_unknown(value: Any) -> bool:
    return next(_paths(value), None) is not None


def unreadable(value: Any) -> Any:
    """With each unknown as something that no reader takes for text."""
    if isinstance(value, Mapping):
        return {name: unreadable(item) for name, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [unreadable(item) for item in value]
    return object() if _is_unknown(value) else value


def certain(faults: Sequence[tuple[str, str]], props: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The faults that stay whatever the unknown values turn out to be."""
    # The entries of a list, and the keys of one entry, are checked against each other.
    doubtful = {path.partition("[")[0] for path in _paths(props)}
    needs = {"require_gpu": "devices", "warm": "models", "devices": "models", "setup_vars": "setup", "host": "local"}

    def is_certain(path: str, problem: str) -> bool:
        stem = path.partition("[")[0]
        needed = needs.get(stem.rpartition(".")[2])
        return problem.startswith("unknown key") or not any(
            f"{stem}.".startswith(f"{it}.") or it.startswith(f"{stem}.") or it.rpartition(".")[2] == needed
            for it in doubtful
        )

    return [fault for fault in faults if is_certain(*fault)]
