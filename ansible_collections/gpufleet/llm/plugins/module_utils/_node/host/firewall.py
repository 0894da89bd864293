"""`allow_from` as an nftables table of the generation's own, which works alike for every runtime."""

from __future__ import annotations

import ipaddress
import os
from pathlib import Path

from ..._model.revision import Revision
from . import units
from .commands import run, which
from .files import make_folder, write_atomic

RULES_FOLDER = Path("/etc/gpufleet/firewall")
UNIT = "gpufleet-firewall.service"


def _table(revision: Revision) -> str:
    return f"gpufleet_{revision.generation}"


def _rules_file(revision: Revision) -> Path:
    return RULES_FOLDER / f"{revision.generation}.nft"


def ruleset(revision: Revision) -> str:
    networks = map(ipaddress.ip_network, revision.spec.allow_from)
    accepted = "".join(f"    {'ip6' if it.version == 6 else 'ip'} saddr {it} accept\n" for it in networks)
    return (
        # Declaring the table before deleting it makes loading the file twice harmless.
        f"table inet {_table(revision)}\ndelete table inet {_table(revision)}\n"
        f"table inet {_table(revision)} {{\n"
        f'  chain clients {{\n    iifname "lo" accept\n{accepted}    drop\n  }}\n'
        # Ahead of Docker's address translation, which takes published ports past the input chain.
        "  chain gate {\n    type filter hook prerouting priority -150\n"
        f"    fib daddr type local tcp dport {revision.port} ct direction original jump clients\n  }}\n}}\n"
    )


def unavailable() -> str | None:
    """Why rules cannot be set, with the way out."""
    if os.geteuid() != 0:
        return "firewall rules need root. Use become."
    return None if which("nft") else "this node has no nft. Install the nftables package."


def guard(revision: Revision) -> None:
    if not revision.spec.allow_from:
        return
    make_folder(RULES_FOLDER)
    write_atomic(_rules_file(revision), ruleset(revision), 0o644)
    run("nft", "--file", str(_rules_file(revision)))
    if units.has_systemd():
        write_atomic(RULES_FOLDER / "all", f'include "{RULES_FOLDER}/*.nft"\n', 0o644)
        units.install(
            UNIT,
            "[Unit]\nDescription=Who may connect to gpufleet's servers\nDefaultDependencies=no\n"
            # nftables.service flushes every table as it starts.
            "After=local-fs.target nftables.service\nPartOf=nftables.service\n"
            "Wants=network-pre.target\nBefore=network-pre.target\n\n"
            f"[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={which('nft')} --file {RULES_FOLDER}/all\n\n"
            "[Install]\nWantedBy=sysinit.target nftables.service\n",
        )


def unguard(revision: Revision) -> None:
    if revision.spec.allow_from and _rules_file(revision).exists():
        run("nft", "delete", "table", "inet", _table(revision), check=False)
        _rules_file(revision).unlink()


def drift(revision: Revision) -> list[str]:
    if revision.spec.allow_from and not run("nft", "list", "table", "inet", _table(revision), check=False):
        return ["its allow_from rules are gone"]
    return []
