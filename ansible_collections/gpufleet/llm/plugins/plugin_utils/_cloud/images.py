"""Choosing a boot image."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...module_utils._model.errors import SpecError
from ...module_utils._model.schema import suggest
from .card_words import simplify
from .flavors import Record, is_true, name_of, records

# What node setup supports, the preferred first: the system, its release, and its other name.
_SYSTEMS = (
    ("ubuntu", "24.04", "noble"),
    ("ubuntu", "22.04", "jammy"),
    ("debian", "13", "trixie"),
    ("debian", "12", "bookworm"),
    ("rocky", "9", ""),
    ("almalinux", "9", ""),
)
_UNFIT = re.compile(r"deprecated|obsolete|\beol\b|arm64|aarch64|ppc64|s390|bare ?metal|ironic|amphora|rescue|windows")
_NO_DRIVER = re.compile(r"\b(?:no|without|w o) (?:gpu |nvidia )?(?:drivers?|gpu)|driverless|\bnon? ?gpu")
_BUNDLE = re.compile(
    r"data ?(?:science|analytics)|(?:deep|machine) ?learning|jupyter|torch|tensorflow|\b(?:ml|ngc|dsvm)\b"
)
_PLAIN_WORDS = re.compile(r"ubuntu|debian|rocky|alma|linux|server|lts|cloud|img|image|generic|amd64|x86|x64|bit|[\d. ]")


@dataclass(frozen=True)
class ImageTraits:
    system: int | None  # its place among the supported ones
    vendor: str | None  # whose driver it has
    driver: tuple[int, ...]
    docker: bool
    bundle: bool
    extras: int  # how much of its name speaks of something else


def _property(image: Record, name: str) -> str:
    more = image.get("properties")
    return str(image.get(name) or (more.get(name) if isinstance(more, Mapping) else None) or "")


def _system(text: str) -> int | None:
    for at, (system, release, nickname) in enumerate(_SYSTEMS):
        numbered = rf"{system.removesuffix('linux')}\D*{release.replace('.', '[. ]?')}(?!\d)"
        if re.search(numbered, text) or (nickname and nickname in text):
            return at
    return None


def traits_of(image: Record) -> ImageTraits:
    name = simplify(name_of(image))
    system = _system(simplify(f"{_property(image, 'os_distro')} {_property(image, 'os_version')}"))
    rocm = re.search(r"(?:rocm|amdgpu) ?v?([\d.]*)", name)
    nvidia = re.search(r"nvidia|cuda|gpu.*driver|driver.*gpu|\br[4-9]\d\d\b", name)
    branch = re.search(r"(?:driver|nvidia|gpu|\br)s? ?(?:open )?[rv]?([4-9]\d\d(?:\.\d+)*)(?!\d)", name)
    has_driver = nvidia or branch or ("gpu" in name and "optimi" not in name)
    vendor = None if _NO_DRIVER.search(name) else "amd" if rocm else "nvidia" if has_driver else None
    version = rocm or branch
    return ImageTraits(
        system=_system(name) if system is None else system,
        vendor=vendor,
        driver=tuple(map(int, re.findall(r"\d+", version[1]))) if version and vendor else (),
        docker=bool(re.search(r"(?<!no )(?<!without )docker", name)),
        bundle=bool(_BUNDLE.search(name)),
        extras=len(_PLAIN_WORDS.sub("", name)),
    )


def login_user(image: Record) -> str | None:
    """The account that cloud-init gives the key pair to."""
    stated = _property(image, "default_user") or _property(image, "image_original_user")
    system = traits_of(image).system
    return stated or (None if system is None else _SYSTEMS[system][0])


def _is_active(image: Record) -> bool:
    return str(image.get("status") or "active").lower() == "active"


def _is_fit(image: Record) -> bool:
    said = simplify(f"{name_of(image)} {_property(image, 'architecture')} {_property(image, 'hypervisor_type')}")
    # Anybody can publish a community image, under any name.
    hidden = is_true(image.get("os_hidden") or image.get("is_hidden")) or image.get("visibility") == "community"
    return _is_active(image) and not hidden and not _UNFIT.search(said)


def _rank(traits: ImageTraits) -> tuple[Any, ...]:
    newest_driver = [-part for part in (*traits.driver, 0, 0, 0)[:3]]
    if traits.vendor:
        return 0, traits.bundle, traits.system, newest_driver[0], traits.docker, newest_driver, traits.extras
    # An application's image is named after the system too.
    return 1, traits.bundle, traits.docker, traits.system, traits.extras


def pick_image(images: Sequence[Record], image: str | None = None, vendor: str | None = None) -> Record:
    """`vendor` is that of the flavor's cards; "none" asks for an image without a driver."""
    images = sorted(records(images, "image"), key=lambda it: (str(it.get("created_at") or ""), str(it.get("id"))))[::-1]
    if image:
        found = [it for it in images if str(it.get("id")) == image] or [it for it in images if name_of(it) == image]
        if not found:
            raise SpecError(
                [("image", f'there is no image "{image}". {suggest(image, map(name_of, images), "images")}')]
            )
        if not any(map(_is_active, found)):
            raise SpecError([("image", f'the image "{image}" is {found[0]["status"]}. Choose an active one.')])
        return next(filter(_is_active, found))
    offers = [(it, traits_of(it)) for it in images if _is_fit(it)]
    offers = [it for it in offers if it[1].system is not None and it[1].vendor in (None, vendor or "nvidia")]
    if not offers:
        systems = ", ".join(f"{system} {release}" for system, release, __ in _SYSTEMS)
        raise SpecError([("image", f"none of the {len(images)} images is an active one of {systems}. Name one.")])
    return min(offers, key=lambda offer: _rank(offer[1]))[0]
