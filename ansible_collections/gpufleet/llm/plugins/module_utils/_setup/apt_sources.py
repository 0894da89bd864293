"""Reading the user's apt sources, so that ours neither repeat nor contradict them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple


class AptSource(NamedTuple):
    url: str
    suite: str
    components: tuple[str, ...]
    signed_by: str


def parse_sources(files: Mapping[str, str]) -> list[AptSource]:
    return [it for path, text in files.items() for it in (_stanzas if path.endswith(".sources") else _lines)(text)]


def _lines(text: str) -> Iterator[AptSource]:
    for options, url, suite, rest in re.findall(
        r"(?m)^[ \t]*deb[ \t]+(?:\[(.*?)\])?[ \t]*(\S+)[ \t]+(\S+)([^#\n]*)", text
    ):
        key = re.search(r"signed-by=(\S+)", options)
        yield AptSource(url.rstrip("/"), suite, tuple(rest.split()), key[1] if key else "")


def _stanzas(text: str) -> Iterator[AptSource]:
    for stanza in re.split(r"\n\s*\n", text):
        said = {name.lower(): value.split() for name, value in re.findall(r"(?m)^([\w-]+):(.*)$", stanza)}
        if "deb" in said.get("types", ()) and said.get("enabled") != ["no"]:
            components, key = tuple(said.get("components", ())), ",".join(said.get("signed-by", ()))
            for url in said.get("uris", ()):
                yield from (AptSource(url.rstrip("/"), suite, components, key) for suite in said.get("suites", ()))


def lists(sources: Sequence[AptSource], url: str, arch: str) -> bool:
    """As apt compares them: without the scheme and credentials, and with the architecture filled in."""

    def place(it: str) -> str:
        return re.sub(r"^[a-z+]+://(?:[^/]*@)?", "", it).replace("$(ARCH)", arch)

    return any(place(source.url) == place(url) for source in sources)


def with_components(sources: Sequence[AptSource], codename: str, wanted: Sequence[str]) -> str:
    """Lines that add the missing components to Debian's own sources, with their mirror and their key."""
    lines = []
    for source in sources:
        debian = re.search(r"/debian(?:-security)?(?:\.list)?$", source.url) and "main" in source.components
        if debian and source.suite in (codename, f"{codename}-updates", f"{codename}-security", "stable", "oldstable"):
            there = {name for other in sources if other[:2] == source[:2] for name in other.components}
            # apt refuses two entries for one archive that differ in their key.
            options = f"[signed-by={source.signed_by}] " if source.signed_by else ""
            lines += [f"deb {options}{source.url} {source.suite} {name}\n" for name in wanted if name not in there]
    return "".join(dict.fromkeys(lines))
