"""A generation as the text of a hardened systemd unit. Users' text stays text in it."""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from .._engines.base import Site
from .._engines.registry import engine_for
from .._model.revision import Stamp
from .._model.schema import plain
from .container_cards import device_mappings, own_nodes, settings_of

INSIDE = "/run/gpufleet"  # a file system of the unit's own, so that no folder above a mount need be open to its user
STORE, HOME = f"{INSIDE}/models", f"{INSIDE}/home"
PASSES = "/run/gpufleet-units"
STATE_KEY, STAMP_KEY = "X-Gpufleet-State=", "X-Gpufleet-Stamp="
_NVIDIA_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools")
_HARDENING = """\
NoNewPrivileges=yes
ProtectSystem=strict
ProtectHome=tmpfs
PrivateTmp=yes
ProtectKernelTunables=yes
ProtectKernelModules=yes
ProtectControlGroups=yes
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
LockPersonality=yes
DevicePolicy=closed"""


@dataclass(frozen=True)
class Surroundings:
    """What a unit's text takes from the node."""

    state_dir: str
    secrets_file: str
    groups: Sequence[str]
    mounts: Sequence[tuple[str, str, bool]]  # source, target, read-only
    env: Mapping[str, str]


def quote(text: str) -> str:
    """One word of a setting that takes C escapes and % specifiers."""
    escaped = (f"\\x{ord(it):02x}" if it < " " or it in '"\\\x7f' else "%%" if it == "%" else it for it in text)
    return f'"{"".join(escaped)}"'


def command_line(argv: Iterable[str]) -> str:
    """The leading colon turns off the expansion of $."""
    program, *arguments = argv
    return " ".join([quote(f":{program}"), *map(quote, arguments)])


def _path_word(path: str) -> str:
    """In a mount or a device, a backslash only takes the next character as it is."""
    return '"' + re.sub(r'(["\\])', r"\\\1", path).replace("%", "%%") + '"'


def environment_file(env: Mapping[str, str]) -> str:
    return "".join(f'{name}="' + re.sub(r'(["\\`$])', r"\\\1", value) + '"\n' for name, value in env.items())


def unit_name(stamp: Stamp) -> str:
    return f"gpufleet-{stamp.owner}-{stamp.name}{':b' if stamp.twin else ''}.service"


def user_name(stamp: Stamp) -> str:
    readable = re.sub(r"[^a-z0-9]+", "-", stamp.name.lower())[:14]
    return f"gpufleet-{readable}-{zlib.crc32(stamp.instance.encode()):08x}"


def boot_unit_name(state_dir: str, runtime: str) -> str:
    return f"gpufleet-boot-{runtime}-{zlib.crc32(state_dir.encode()):08x}.service"


def device_nodes(stamp: Stamp) -> list[str]:
    nodes: list[str] = []
    for binding, card in zip(stamp.devices, stamp.cards):
        if card.maker == "nvidia":
            nodes += [*_NVIDIA_NODES, *card.device_nodes]
            nodes += [node for device in card.mig or () if device.id == binding.id for node in device.device_nodes]
        if own_nodes(card) or card.container:
            nodes += [mapping["PathOnHost"] for mapping in device_mappings(settings_of(card).devices)]
    return list(dict.fromkeys(nodes))


def names_device_nodes(stamp: Stamp) -> bool:
    return any(card.device_nodes for card in stamp.cards)


def _limits(stamp: Stamp) -> Iterator[str]:
    capability = "CAP_NET_BIND_SERVICE" if stamp.port < 1024 else ""
    yield f"CapabilityBoundingSet={capability}\nAmbientCapabilities={capability}"
    yield "LimitMEMLOCK=infinity\nLimitNOFILE=65536"
    if stamp.spec.cpus:
        yield f"CPUQuota={max(1, round(stamp.spec.cpus * 100))}%"
    if stamp.spec.memory:
        yield f"MemoryMax={stamp.spec.memory}M"


def _lines(stamp: Stamp, around: Surroundings) -> Iterator[str]:
    engine, site = engine_for(stamp.spec), Site(stamp.address, stamp.port, STORE, confined=True)
    yield f"# Written by gpufleet, which undoes edits.\n[Unit]\nDescription=gpufleet server {stamp.instance}"
    yield "Wants=network-online.target\nStartLimitIntervalSec=0"
    yield f"After=network-online.target {boot_unit_name(around.state_dir, 'systemd')}"
    if stamp.spec.bind == "docker":
        yield "After=docker.service"
    if names_device_nodes(stamp):
        yield "# Made at each boot, once the device nodes below are known to be the same cards'."
        yield f"AssertPathExists={PASSES}/{stamp.generation}"
    yield f"{STATE_KEY}{json.dumps(around.state_dir)}\n{STAMP_KEY}{json.dumps(plain(stamp))}"

    yield f"\n[Service]\nType=exec\nExecStart={command_line(engine.command(str(stamp.program), stamp, site))}"
    yield f"Restart={stamp.spec.restart}\nRestartSec=3\nTimeoutStopSec=30"
    yield f"User={user_name(stamp)}\nSupplementaryGroups={' '.join(around.groups)}\nWorkingDirectory={HOME}"
    for name, value in {"HOME": HOME, **engine.environment(stamp, site), **around.env}.items():
        yield f"Environment={quote(f'{name}={value}')}"
    yield f"EnvironmentFile={around.secrets_file.replace('%', '%%')}"
    yield f"LogExtraFields=GPUFLEET_GENERATION={stamp.generation}"
    yield from _limits(stamp)
    yield _HARDENING
    yield from (f"DeviceAllow={node.replace('%', '%%')} rw" for node in device_nodes(stamp))
    yield f"TemporaryFileSystem={INSIDE}"
    for source, target, read_only in around.mounts:
        yield f"{'BindReadOnlyPaths' if read_only else 'BindPaths'}={_path_word(source)}:{_path_word(target)}"
    yield "\n[Install]\nWantedBy=multi-user.target\n"


def unit_text(stamp: Stamp, around: Surroundings) -> str:
    return "\n".join(_lines(stamp, around))


def refusals(stamp: Stamp, state_dir: str) -> Iterator[str]:
    """What no unit file can say."""
    server = stamp.spec
    paths = {
        "models_dir": [server.models_dir or ""],
        "volumes": [part or "" for it in server.volumes for part in (it.path, it.sub_folder)],
        "host_paths": [part or "" for it in server.host_paths for part in (it.path, it.mount)],
    }
    for option, path in ((option, path) for option, listed in paths.items() for path in listed):
        if re.search(r"[\x00-\x1f\x7f]", path) or ".." in path.split("/"):
            yield f"{option}: systemd cannot mount {path!r}, which has a control character or a '..'. Rename it."
    for option, path in (("executable", str(stamp.program)), ("gpufleet_state_dir", state_dir)):
        if re.search(r"""[\x00-\x1f\x7f"'\\*?[]""", path):
            yield f"{option}: systemd cannot take {path!r}, which has a quote, backslash or wildcard. Rename it."
    for node in device_nodes(stamp):
        if not re.fullmatch(r"/dev/[!-\[\]-~]+", node):
            yield f"devices: systemd cannot allow {node!r}. Give a plain path under /dev in gpufleet_gpus."
    for bound in server.host_paths:
        if bound.propagation in ("shared", "rshared"):
            yield f"host_paths: a hardened unit cannot share mounts under {bound.path}. Use the docker runtime."
