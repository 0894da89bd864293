"""Who may use a gateway, and the names that it answers to."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from .kinds import Verbatim
from .requests import MODEL_NAME
from .schema import Faults, Flag, Integer, InvalidError, ListOf, MapOf, Number, Text, describe, key

SHORTEST_TOKEN = 16


def plain_name(model: str) -> str:
    """A model's name as it is matched."""
    return model.lower().removesuffix(":latest")


class Token(Verbatim):
    """One that is read from a file usually ends with a line break."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults).strip().lstrip("\ufeff")
        if not re.fullmatch(rf"[!-~]{{{SHORTEST_TOKEN},512}}", text):
            raise InvalidError(f"a token has {SHORTEST_TOKEN} to 512 printable ASCII characters, and no spaces.")
        return text


class Origin(Text):
    """As a browser sends it."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults).lower().rstrip("/")
        if not re.fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9_.:\[\]-]+", text):
            raise InvalidError(f'expected an origin such as https://app.example.org, or "*", got {describe(value)}.')
        return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", text)


class Shares(MapOf):
    """One model stands for all of the weight, and a list for equal shares."""

    ansible_type = "raw"

    def __init__(self) -> None:
        super().__init__(Number(), MODEL_NAME, 64)

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if not isinstance(value, Mapping):
            return dict.fromkeys(ListOf(MODEL_NAME, self.most).read(value, path, faults), 1)
        bare = {name: it.strip().removesuffix("%") if isinstance(it, str) else it for name, it in value.items()}
        return super().read(bare, path, faults)


@dataclass(frozen=True)
class GatewayKey:
    token: str | None = key(Token(), "What clients send, as a bearer token or as x-api-key. Required.", secret=True)
    models: tuple[str, ...] | None = key(ListOf(MODEL_NAME), "The models and routes that it may use; default all.")
    requests_per_minute: int | None = key(Integer(1, 1_000_000), "How many requests it may send in any 60 seconds.")
    concurrent: int | None = key(Integer(1, 1_000_000), "How many requests it may have at once.")
    manage: bool = key(Flag(), "It may also use the routes that pull, copy and delete models.", False)


@dataclass(frozen=True)
class ModelRoute:
    to: Mapping[str, float] | None = key(Shares(), "A model, or several with weights; default the route's own name.")
    fallback: str | None = key(MODEL_NAME, "The model that answers when none of those can.")

    def targets(self, name: str) -> Mapping[str, float]:
        return {name: 1} if self.to is None else self.to

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.to is not None and not any(self.to.values()):
            yield "to", "needs a model with a weight above 0."
