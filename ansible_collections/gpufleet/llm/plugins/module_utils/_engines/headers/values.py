"""What the readers of headers share: numbers out of untrusted mappings, and the checked shape."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from ..._model.errors import GpufleetError, SpecError
from ..._model.schema import Integer, describe, read, read_with
from ..._model.shape import MOST_LAYERS, CacheGroup, ModelShape

# Every nth layer sees the whole context, where a header gives a window and no pattern.
FULL_EVERY = {"gemma2": 2, "gemma3": 6, "gemma3n": 5, "gptoss": 2, "gpt-oss": 2, "cohere2": 4, "olmo3": 4, "llama4": 4}
Layer = tuple[int, int, int, int]  # a CacheGroup's heads, key length, value length and window
_COUNT = Integer(0, 10**15)


def json_mapping(data: bytes, what: str) -> Mapping[str, Any]:
    try:
        parsed = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise GpufleetError(f"{what} is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise GpufleetError(f"{what} holds {describe(parsed)}, not a mapping.")
    return parsed


def count(value: Any, name: str) -> int:
    number: int = read_with(_COUNT, value, name)
    return number


class Values:
    def __init__(self, data: Any, prefix: str = "") -> None:
        self.data: Mapping[str, Any] = data if isinstance(data, Mapping) else {}
        self.prefix = prefix
        self.asked: set[str] = set()
        self._largest: dict[int, int] = {}

    def get(self, name: str) -> Any:
        self.asked.add(name)
        return self.data.get(self.prefix + name)

    def part(self, name: str) -> Values:
        return Values(self.get(name))

    def with_own(self, own: Mapping[str, Any]) -> Values:
        """With these values laid over. What is asked of the result counts as asked of this."""
        both = Values({**self.data, **own} if own else self.data)
        both.asked, both._largest = self.asked, self._largest
        return both

    def items(self, name: str) -> list[Any]:
        value = self.get(name)
        return list(value[:MOST_LAYERS]) if isinstance(value, (list, tuple)) else []

    def number(self, *names: str) -> int:
        """The first of these that is set, or 0. Of a list with a number for each layer, the largest."""
        self.asked.update(names)
        return next(filter(None, map(self._number, names)), 0)

    def _number(self, name: str) -> int:
        value, listed = self.get(name), self.items(name)
        if listed and id(value) in self._largest:  # every layer may ask for the same list
            return self._largest[id(value)]
        # Some configurations write -1 for "none".
        found = max(count(it, self.prefix + name) if it and it != -1 else 0 for it in listed or [value])
        return self._largest.setdefault(id(value), found) if listed else found

    def factor(self, name: str) -> float:
        """1 for what is no plausible one."""
        value = self.get(name)
        return value if isinstance(value, (int, float)) and 0 < value < 10**4 else 1

    def required(self, *names: str) -> int:
        if not (found := self.number(*names)):
            raise GpufleetError(f"it has no {self.prefix}{names[0]}, so it describes no language model.")
        return found

    def layers(self, *names: str) -> int:
        if (found := self.required(*names)) > MOST_LAYERS:
            raise GpufleetError(f"it claims {found} layers; the limit is {MOST_LAYERS}.")
        return found

    def by_layer(self, name: str, layers: int, default: int) -> list[int]:
        listed = [count(it, self.prefix + name) for it in self.items(name)]
        return (listed + [self.number(name) or default] * layers)[:layers]


def image_patches(vision: Values, width: int) -> int:
    """An encoder that takes any size is counted at 64 by 64 patches."""
    side, patch = vision.number("image_size"), vision.number("patch_size")
    return ((side // patch) ** 2 if side and patch else 4096) if width else 0


def checked_shape(attention: Iterable[Layer], **fields: Any) -> ModelShape:
    names = [name for name in CacheGroup.__dataclass_fields__ if name != "layers"]
    groups = [{"layers": layers, **dict(zip(names, layer))} for layer, layers in Counter(attention).items()]
    try:
        return read(ModelShape, {**fields, "caches": groups})
    except SpecError as error:
        raise GpufleetError(f"it describes no model that could exist: {error.lines[0]}") from None
