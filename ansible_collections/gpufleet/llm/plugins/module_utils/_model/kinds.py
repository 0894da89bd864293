"""The kinds of value that are particular to gpufleet: sizes, paths, environments, addresses."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from typing import Any

from .card_names import vendor_of
from .quantities import Percent, parse_size
from .schema import LONGEST_TEXT, Faults, InvalidError, Kind, MapOf, Number, Text, attempt, child, describe

NAME = Text(
    r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}",
    "a name of at most 63 letters, digits, dots, dashes and underscores, starting with a letter or digit",
)
MODEL_VOLUME = Text(r"/dev/\S+|[0-9a-f]{8}-[0-9a-f-]{27}", "a Cinder volume's id, or a path under /dev")
HEALTH_ROUTE = Text(r"/[A-Za-z0-9_./~?=&%-]{0,200}", "a route such as /health")
FOREVER = -1  # as a duration
SIZED = ("memory", "disk")  # the resources that are counted in MiB


class EngineName(Text):
    """Which ones there are is for the engines' registry to say."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        return super().read(value, path, faults).lower()


ENGINE = EngineName(r"[\w.-]{1,40}", "an engine's name")


class Duration(Kind):
    """In seconds."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = str(value).strip().lower()
        if text in ("forever", "-1", "-1.0"):
            return FOREVER
        written = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([smhd]?)", text)
        seconds = round(float(written[1]) * {"m": 60, "h": 3600, "d": 86400}.get(written[2], 1)) if written else None
        if seconds is None or seconds > 3650 * 86400:
            raise InvalidError(f"expected a time such as 90s or 12h, up to 3650d, or forever, got {describe(value)}.")
        return seconds


class Size(Kind):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        mib = parse_size(value)
        if mib is None:
            raise InvalidError(f"expected a size such as 24GiB or 512MiB, got {describe(value)}.")
        return mib


class SizeOrShare(Size):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        share = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?)\s*%", value.strip()) if isinstance(value, str) else None
        if not share:
            return super().read(value, path, faults)
        if not 0 < float(share[1]) <= 100:
            raise InvalidError(f"expected a share above 0% and at most 100%, got {describe(value)}.")
        return Percent(float(share[1]))


class Watts(Number):
    expected = "watts, such as 450 or 6kW,"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        written = (
            re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?)\s*([kK]?)[wW]", value.strip())
            if isinstance(value, str)
            else None
        )
        return super().read(
            round(float(written[1]) * (1000 if written[2] else 1), 6) if written else value, path, faults
        )


class _OwnAmount(Number):
    """Of a resource that the user names. A size counts in GiB."""

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        mib = parse_size(value) if isinstance(value, str) and value.strip()[-1:].isalpha() else None
        return super().read(value if mib is None else mib / 1024, path, faults)


def amount_kind(resource: str) -> Kind:
    return Size() if resource in SIZED else Number() if resource in ("cpus", "gpus") else _OwnAmount()


class Amounts(Kind):
    ansible_type = "dict"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if not isinstance(value, Mapping) or len(value) > 64:
            raise InvalidError(f"expected a mapping of at most 64 resources to amounts, got {describe(value)}.")
        for name, own_key in (("cpus", "cpus"), ("memory", "memory"), ("gpus", "devices")):
            if name in value:
                faults.append((child(path, name), f"has a key of its own. Use {own_key}."))
        amounts = {str(name): attempt(amount_kind(name), it, child(path, name), faults) for name, it in value.items()}
        return {name: amount for name, amount in amounts.items() if amount is not None}


class Vendor(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults)
        return vendor_of(text) or text.lower()


class Verbatim(Kind):
    """Text that is passed on exactly as written. A fault never repeats it, as it may be a secret."""

    ansible_type = "str"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, bool):
            return "1" if value else "0"  # the one spelling that Ollama, vLLM and SGLang all read
        if isinstance(value, (int, float)):
            return str(int(value) if isinstance(value, float) and value.is_integer() else value)
        if not isinstance(value, str):
            raise InvalidError("expected text, a number or a boolean.")
        if "\0" in value or re.search("[\ud800-\udfff]", value):
            raise InvalidError("holds a NUL or bytes that are not UTF-8, which cannot be passed on.")
        if len(value.encode()) > LONGEST_TEXT:
            raise InvalidError(f"is longer than the limit of {LONGEST_TEXT} bytes.")
        return str(value)


class AbsolutePath(Verbatim):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults)
        if not text.startswith("/"):
            raise InvalidError(f"expected an absolute path, got {describe(value)}.")
        return text.rstrip("/") or "/"


class Environment(Kind):
    ansible_type = "dict"

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if not isinstance(value, Mapping):
            raise InvalidError("expected a mapping of variable names to values.")
        env = {}
        for written, item in value.items():
            name = "" if written is None else str(written).strip()
            if not name:
                continue
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                # NAME=value written as a key would carry the value into the message.
                faults.append(
                    (child(path, name.partition("=")[0]), "a variable's name has letters, digits and _ only.")
                )
                continue
            try:
                env[name] = "" if item is None else Verbatim().read(item, path, faults)
            except InvalidError as problem:
                faults.append((child(path, name), str(problem)))
        return env


class Mode(Kind):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        # YAML reads 0750 as octal and 750 as decimal, and the number does not tell which was written.
        if not isinstance(value, str) or not re.fullmatch(r"[0-7]{3,4}", value):
            raise InvalidError(f'expected an octal mode in quotes, such as "0750", got {describe(value)}.')
        return str(value).zfill(4)


class Bind(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults).lower()
        if text in ("loopback", "localhost"):
            return "127.0.0.1"
        if text in ("docker", "private"):
            return text
        try:
            return str(ipaddress.ip_address(text.strip("[]")))
        except ValueError:
            raise InvalidError(f"expected an IP address, loopback, docker or private, got {describe(value)}.") from None


class Address(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        try:
            return str(ipaddress.ip_address(super().read(value, path, faults).partition("%")[0]))
        except ValueError:
            raise InvalidError(f"expected an IP address, got {describe(value)}.") from None


class Network(Text):
    def read(self, value: Any, path: str, faults: Faults) -> Any:
        text = super().read(value, path, faults)
        try:
            if "%" not in text:
                return str(ipaddress.ip_network(text, strict=False))
        except ValueError:
            pass
        raise InvalidError(f"expected an address or a network such as 10.0.0.0/24, got {describe(value)}.")


class Labels(MapOf):
    def __init__(self) -> None:
        super().__init__(Text())

    def read(self, value: Any, path: str, faults: Faults) -> Any:
        if isinstance(value, Mapping):
            value = {name: str(item).lower() if isinstance(item, bool) else item for name, item in value.items()}
        return super().read(value, path, faults)
