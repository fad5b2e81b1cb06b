"""What a resampling method is.

A method keeps a *state* for each pixel of a level: unrounded, unblanked, and enough to make
the next level's state from a 2×2 of them. Stored pixels come from states, never the reverse.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from ..model.rule import Rule
from .rounding import avoid_nodata, cast
from .tile import Tile, select, uniform

State = tuple[np.ndarray, ...]
"""Arrays that only their method understands.

Most have pairs: values, and counts of the valid native pixels behind them.
"""
Where = tuple[slice, slice]
Areas = np.ndarray | int
"""How many native pixels lie under each pixel."""


class Method(ABC):
    blanks = True
    """Whether `min_valid` applies."""
    needs_order: ClassVar[bool] = False
    """Whether it compares values, which complex numbers do not allow."""
    ranks: ClassVar[bool] = False
    """Whether its result changes if their order is turned round."""
    computes: ClassVar[bool] = False
    """Whether a result may be none of the source's values, and so may hit nodata."""

    def __init__(self, rule: Rule) -> None:
        self.rule = rule
        self.native = np.dtype("uint8" if rule.native.dtype == "bool" else rule.native.dtype)
        self.stored = np.dtype(rule.overview.dtype)
        self.nodata = rule.overview.finite_nodata

    @property
    def identity(self) -> Any:
        """The value in a state where nothing is valid."""
        return 0

    def start(self, tile: Tile) -> State:
        """The state of level 0."""
        return tile.filled(self.identity), tile.flags()

    def empty(self, like: State, shape: tuple[int, int], zeros: Areas | None) -> State:
        """A state for parts such as `like`, with nothing valid, or else with so many zeros."""
        fills = (self.identity, 0) if zeros is None else (0, zeros)
        return tuple(np.full(shape, fills[n % 2], part.dtype) for n, part in enumerate(like))

    def place(self, whole: State, where: Where, part: State) -> State:
        """`whole` with `part` in it. It may be changed in place."""
        for target, array in zip(whole, part, strict=True):
            target[where] = array
        return whole

    def settled(self, state: State, level: int) -> State:
        """A state that has all its parts, in the form that is quickest to work with."""
        if state[1].min() < 4**level:
            return state
        return state[0], uniform(4**level, state[1].shape), *state[2:]

    def counts(self, state: State) -> np.ndarray:
        """The valid native pixels under each pixel."""
        return state[1]

    def state_bytes(self, level: int) -> int:
        """The most that a pixel's state takes."""
        return max(self.native.itemsize, 8) + 4

    @abstractmethod
    def reduce(self, state: State, level: int) -> State:
        """The state of `level`, from that of the level below."""

    def exact(self, state: State, level: int) -> np.ndarray:
        """The unrounded pixels. What they are where nothing is valid does not matter."""
        return state[0]

    def rounded(self, state: State, level: int) -> np.ndarray:
        return cast(self.exact(state, level), self.stored)

    def pixels(self, state: State, level: int, keep: np.ndarray | None) -> np.ndarray:
        """What is stored: nodata wherever `keep` is false."""
        pixels = self.rounded(state, level)
        if self.computes and self.nodata:
            pixels = avoid_nodata(pixels, lambda: self.exact(state, level), keep, self.nodata)
        return pixels if keep is None else select(keep, pixels, self.rule.overview.blank)
