"""Who may connect to a generation, as an nftables table of its own."""

from __future__ import annotations

import ipaddress
from collections.abc import Iterator

from .._model.member import Member
from .._model.revision import Revision


def table_name(revision: Revision) -> str:
    return f"gpufleet_{revision.generation}"


def _clients(revision: Revision) -> Iterator[str]:
    networks = map(ipaddress.ip_network, revision.spec.allow_from)
    yield from ("chain clients {", '  iifname "lo" accept')
    yield from (f"  {'ip6' if it.version == 6 else 'ip'} saddr {it} accept" for it in networks)
    # Ahead of Docker's address translation, which takes published ports past the input chain.
    yield from ("  drop", "}", "chain gate {", "  type filter hook prerouting priority -150")
    yield from (f"  fib daddr type local tcp dport {revision.port} ct direction original jump clients", "}")


def _members(revision: Revision, member: Member, group: int) -> Iterator[str]:
    """The workers choose their ports as they go, so the rules go by whose socket it is."""
    members = ", ".join(member.addresses)
    yield from ("set inner {", "  type inet_service", "  flags dynamic, timeout", "  timeout 1m", "}")
    yield from ("chain answers {", "  type filter hook output priority filter", '  oifname "lo" accept')
    yield from (f"  ip daddr {{ {members} }} accept", f"  tcp sport {revision.port} accept")
    yield from (f"  meta skgid {group} ct direction reply update @inner {{ th sport }} drop", "}")
    # A SYN cookie is sent for no socket. By the time of a flood, its first packet has put the port in the set.
    yield from ("chain callers {", "  type filter hook input priority filter", '  iifname "lo" accept')
    yield from (
        f"  ip saddr {{ {members} }} accept",
        "  tcp dport @inner ct direction original update @inner { tcp dport } drop",
        "}",
    )


def ruleset(revision: Revision, group: int) -> str:
    """`group` is the id that a member runs with."""
    lines = [
        *(_clients(revision) if revision.spec.allow_from else ()),
        *(_members(revision, revision.member, group) if revision.member else ()),
    ]
    table, body = f"table inet {table_name(revision)}", "".join(f"  {line}\n" for line in lines)
    # Declaring the table before deleting it makes loading the file twice harmless.
    return f"{table}\ndelete {table}\n{table} {{\n{body}}}\n"
