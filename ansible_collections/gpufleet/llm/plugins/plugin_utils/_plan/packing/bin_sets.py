"""Sets of bins as the bits of one integer, so that asking all nodes a question costs about as much as asking one."""

from __future__ import annotations

from collections.abc import Iterable

BinSet = int


def union(sets: Iterable[BinSet]) -> BinSet:
    found = 0
    for bins in sets:
        found |= bins
    return found


def size_of(bins: BinSet) -> int:
    return bin(bins).count("1")


class BinAmounts:
    """A whole number for each bin, at first zero: a bit-sliced index, with one set for each binary digit."""

    def __init__(self) -> None:
        self._digits: list[BinSet] = []

    def change(self, bins: BinSet, old: int, new: int) -> None:
        flips = old ^ new
        self._digits += [0] * (flips.bit_length() - len(self._digits))
        while flips:
            at = flips.bit_length() - 1
            self._digits[at] ^= bins
            flips ^= 1 << at

    def at_least(self, amount: int, among: BinSet) -> BinSet:
        found = among
        for digit in self._digits if amount and among else ():
            found = found & digit if amount & 1 else found | digit
            amount >>= 1
        return 0 if amount else found & among

    def least(self, among: BinSet) -> BinSet:
        for digit in reversed(self._digits):
            among = among & ~digit or among
        return among

    def most(self, among: BinSet) -> BinSet:
        for digit in reversed(self._digits):
            among = among & digit or among
        return among
