"""Keeping a generation's nftables table loaded, which works alike for every runtime."""

from __future__ import annotations

import os
from pathlib import Path

from ..._model.revision import Revision
from ..._render.firewall import ruleset, table_name
from . import units
from .commands import run, which
from .files import make_folder, write_atomic

RULES_FOLDER = Path("/etc/gpufleet/firewall")
UNIT = "gpufleet-firewall.service"


def _is_guarded(revision: Revision) -> bool:
    return bool(revision.spec.allow_from or revision.member)


def _rules_file(revision: Revision) -> Path:
    return RULES_FOLDER / f"{revision.generation}.nft"


def unavailable() -> str | None:
    """Why rules cannot be set, with the way out."""
    if os.geteuid() != 0:
        return "firewall rules need root. Use become."
    return None if which("nft") else "this node has no nft. Install the nftables package."


def guard(revision: Revision, group: int) -> None:
    if not _is_guarded(revision):
        return
    make_folder(RULES_FOLDER)
    write_atomic(_rules_file(revision), ruleset(revision, group), 0o644)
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
    if _is_guarded(revision) and _rules_file(revision).exists():
        run("nft", "delete", "table", "inet", table_name(revision), check=False)
        _rules_file(revision).unlink()


def drift(revision: Revision) -> list[str]:
    if _is_guarded(revision) and not run("nft", "list", "table", "inet", table_name(revision), check=False):
        return [f"its {'allow_from' if revision.spec.allow_from else 'firewall'} rules are gone"]
    return []
