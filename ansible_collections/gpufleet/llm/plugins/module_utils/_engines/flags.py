"""Reading an engine's `args`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

NO_TLS = "the server is verified over plain HTTP; put a proxy in front of it"
IN_PLAIN_SIGHT = "every user of the node could read it there"
Taken = Mapping[tuple[str, ...], str]  # the flags that `args` may not have, in each spelling, and why


def flag_value(args: Sequence[str], flags: Sequence[str]) -> str | None:
    """The last value of one of these flags, in any spelling that the engines take; empty where it has none."""
    for at, argument in reversed(list(enumerate(args))):
        flag, equals, value = argument.partition("=")
        flag = flag.replace("_", "-")
        if flag in flags or (len(flag) > 3 and flag.startswith("--") and any(it.startswith(flag) for it in flags)):
            return value if equals else "".join(args[at + 1 : at + 2])
    return None


def taken_faults(args: Sequence[str], taken: Taken) -> Iterator[tuple[str, str]]:
    for flags, why in taken.items():
        for at, argument in enumerate(args):
            if flag_value([argument], flags) is not None:
                yield f"args[{at}]", f"{argument.partition('=')[0]} cannot be given here: {why}."
