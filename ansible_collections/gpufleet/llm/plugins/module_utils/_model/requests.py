"""The parts of a spec: what a server asks for in cards, models, storage and credentials."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from .cards import CARD_ID, SHARING, SLICED
from .kinds import NAME, AbsolutePath, Mode, Size, SizeOrShare, Vendor, Verbatim
from .parameters import Parameters
from .quantities import Percent, format_size
from .schema import REQUIRED, Choice, Faults, Flag, Integer, InvalidError, ListOf, Record, Text, describe, key, plain

MOST_CARDS = 64
AUTO: Any = "auto"  # a count, until the planner has sized the request
HUB_SOURCE = (
    r"hf://(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>[^@\s]+)|:(?P<quant>\w[\w.-]*))?(?:@(?P<revision>\w[\w./-]*))?"
)
HUB_FORM = "hf://org/repo[/file.gguf or :Q4_K_M][@revision]"
MODEL_NAME = Text(r"\w[\w.:/-]{0,349}", "a model's name")
_ACCOUNT = Text(r"[A-Za-z0-9_][A-Za-z0-9_.-]*", "a name or a numeric id")


class Count(Integer):
    ansible_type = "raw"
    expected = "auto or a whole number"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        return AUTO if isinstance(value, str) and value.strip().lower() == AUTO else super().read(value, path, faults)


@dataclass(frozen=True)
class DeviceRequest:
    model: tuple[str, ...] = key(ListOf(Text(r".*\w.*", "a card's name")), "Acceptable card names; default any.", ())
    vendor: str | None = key(Vendor(), "Only cards of this vendor.")
    id: str | None = key(CARD_ID, "One particular card.")
    count: int = key(
        Count(0, MOST_CARDS), "How many cards, all of one model; auto is the fewest that hold the models.", 1
    )
    sharing: str = key(SHARING, "How each is held.", "exclusive")
    memory: int | Percent | None = key(
        SizeOrShare(), "A slice's size, by default estimated; for a whole card, the least it must have."
    )

    @property
    def is_estimated(self) -> bool:
        return self.count == AUTO or (self.sharing in SLICED and self.memory is None)

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.sharing in SLICED and self.memory == 0:
            yield "memory", f"a {self.sharing} slice needs a size above zero, such as 12GiB or 25%."
        if self.sharing not in SLICED and isinstance(self.memory, Percent):
            yield "memory", "a share of a card needs sharing: shared or hami."
        if self.id and self.count not in (0, 1):
            yield "count", "an id names one card. Write one entry for each id."

    def __str__(self) -> str:
        what = self.id or " or ".join(self.model) or (f"{self.vendor} card" if self.vendor else "card")
        size = format_size(self.memory) if isinstance(self.memory, int) else self.memory
        if self.sharing in SLICED:
            return f"{size} on {what}" if self.id else f"{size} on a {what}"
        if self.sharing == "mig":
            what = f"MIG device of a {what}" if not self.id else what
        return f"{what} with {size}" if self.memory else what


class Devices(ListOf):
    """Reads `none` as no requests, and an empty list as not given."""

    ansible_type = "raw"

    def __init__(self) -> None:
        super().__init__(Record(DeviceRequest, shorthand="model"), MOST_CARDS)

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, str) and value.strip().lower() == "none":
            return ()
        for item in value if isinstance(value, (list, tuple)) else [value]:
            # A bare value is a card's name, such as 4090.
            if re.fullmatch(r"[0-9]{1,2}(\.0)?|true|false|all", str(item).strip().lower()):
                count = (
                    f"[{{count: {int(float(item))}}}]" if str(item)[0].isdigit() and item is value else "[{count: 2}]"
                )
                raise InvalidError(
                    f"{describe(item)} would be a card's name. For so many cards of any model, write {count}; "
                    "for particular ones, [{id: GPU-…}]; for no card, none."
                )
        requests = super().read(value, path, faults)
        if sum(request.count for request in requests if request.count != AUTO) > MOST_CARDS:
            raise InvalidError(f"asks for more than the limit of {MOST_CARDS} cards.")
        return tuple(request for request in requests if request.count) if requests else None


@dataclass(frozen=True)
class Model:
    name: str = key(MODEL_NAME, "The name that it is served under.", REQUIRED)
    source: str | None = key(Verbatim(), "A GGUF file, a folder or hf://org/repo@rev; default a registry.", name="from")
    copy: bool = key(Flag(), "The path is on the controller, and is copied to the node.", False)
    insecure: bool = key(Flag(), "The registry speaks plain HTTP.", False)
    base: str | None = key(MODEL_NAME, "Another model of the list that this one builds on; `from` is then its adapter.")
    system: str | None = key(Verbatim(), "Ollama: its system prompt.")
    template: str | None = key(Verbatim(), "Ollama: its prompt template, in Go's syntax.")
    parameters: Parameters = key(Record(Parameters), "Ollama: its options, such as temperature.", Parameters())

    @property
    def settings(self) -> dict[str, Any]:
        """What it lays over its weights' own, as Ollama's API takes it."""
        given = {"system": self.system, "template": self.template, "parameters": plain(self.parameters)}
        return {name: value for name, value in given.items() if value}

    @property
    def recipe(self) -> str | None:
        """A hash of what makes it more than its `from`; None if nothing does."""
        if not (self.base or self.settings):
            return None
        return hashlib.sha256(json.dumps([self.base, self.settings], sort_keys=True).encode()).hexdigest()[:16]

    @property
    def is_adapter(self) -> bool:
        return self.base is not None and self.source is not None

    @property
    def on_hub(self) -> bool:
        return self.source is not None and self.source.startswith("hf://")

    @property
    def is_local(self) -> bool:
        """It comes from a path, on the node or on the controller."""
        return self.source is not None and not self.on_hub

    @property
    def upload_folder(self) -> str:
        """Where, under the state folder, a front end puts a model that it copies."""
        return "uploads/" + hashlib.sha256(f"{self.name} {self.source}".encode()).hexdigest()[:16]

    @property
    def upload_name(self) -> PurePosixPath:
        """The copy's name in that folder."""
        name = PurePosixPath(str(self.source)).name
        return PurePosixPath(name if name.strip(".") else "model")

    def faults(self) -> Iterator[tuple[str, str]]:
        if ".." in self.name:
            yield "name", f"expected a model's name, got {describe(self.name)}."
        for name in (it for it in ("system", "template") if getattr(self, it) == ""):
            yield name, "is empty, which Ollama takes for the model's own. Drop the key, or give it text."
        if self.copy and (not self.source or self.on_hub):
            yield "copy", "needs `from` to be a path on the controller."
        elif self.source is None or self.copy:
            return
        elif self.on_hub and (".." in self.source or not re.fullmatch(HUB_SOURCE, self.source)):
            yield "from", f"expected {HUB_FORM}, got {describe(self.source)}."
        elif not self.on_hub and not self.source.startswith("/"):
            yield (
                "from",
                f"{describe(self.source)} is no absolute path or hf:// address. "
                "For a path on the controller, add copy: true.",
            )


@dataclass(frozen=True)
class Volume:
    path: str = key(AbsolutePath(), "Where the server sees it.", REQUIRED)
    name: str | None = key(NAME, "Its name among the instance's volumes; default the path, with dashes.")
    sub_folder: str | None = key(Verbatim(), "Mount only this folder of it.")
    owner: str | None = key(_ACCOUNT, "Its owner on the node; default the server's user.")
    group: str | None = key(_ACCOUNT, "Its group on the node.")
    size: int | None = key(Size(), "Room that must be free when it is created.")

    @property
    def folder(self) -> str:
        return self.name or re.sub(r"[^\w-]+", "-", self.path).strip("-") or "root"

    def faults(self) -> Iterator[tuple[str, str]]:
        if self.sub_folder and (self.sub_folder.startswith("/") or ".." in self.sub_folder.split("/")):
            yield "sub_folder", "must be a relative path inside the volume."


@dataclass(frozen=True)
class HostPath:
    path: str = key(AbsolutePath(), "A file or folder of the node.", REQUIRED)
    mount: str | None = key(AbsolutePath(), "Where the server sees it; default the same path.")
    read_only: bool = key(Flag(), "The server cannot write to it.", False)
    propagation: str | None = key(
        Choice("private", "rprivate", "shared", "rshared", "slave", "rslave"), "Mount propagation."
    )
    create: str | None = key(Choice("folder", "file"), "What to create when it is missing; default refuse.")
    owner: str | None = key(_ACCOUNT, "The owner of what is created.")
    group: str | None = key(_ACCOUNT, "The group of what is created.")
    mode: str | None = key(Mode(), "The mode of what is created.")


@dataclass(frozen=True)
class Credential:
    auth: str | None = key(Verbatim(), "base64 of user:password, as in Docker's config.json.", secret=True)
    username: str | None = key(Verbatim(), "With password.", secret=True)
    password: str | None = key(Verbatim(), "With username.", secret=True)

    def faults(self) -> Iterator[tuple[str, str]]:
        given = (bool(self.auth), bool(self.username), bool(self.password))
        if given not in ((True, False, False), (False, True, True)):
            yield "auth", "give either auth, or username with password."


@dataclass(frozen=True)
class PortRange:
    first: int
    last: int

    def __contains__(self, port: int) -> bool:
        return self.first <= port <= self.last

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


class Ports(Text):
    ansible_type = "raw"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        match = re.fullmatch(r"([0-9]{1,5})(?:\s*-\s*([0-9]{1,5}))?", super().read(value, path, faults))
        if not match or not 0 < int(match[1]) <= int(match[2] or match[1]) < 65536:
            raise InvalidError(f"expected a port from 1 to 65535, or a range such as 8000-8099, got {describe(value)}.")
        return PortRange(int(match[1]), int(match[2] or match[1]))
