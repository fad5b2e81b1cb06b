"""Overviews in which colour and alpha agree."""

from __future__ import annotations

import numpy as np

from ..model.grid import Channels
from ..model.layer import Layer
from ..model.rule import Rule
from . import quads
from .method import Areas, Method, State, Where
from .methods import METHODS, Mean
from .rounding import divide_half_even
from .tile import Tile, select, uniform


def method_for(rule: Rule, is_alpha: bool) -> Method:
    """The method of one channel of a variable."""
    method = METHODS[rule.method](rule)
    if is_alpha and rule.shows_nodata:
        return OpacityWithGaps(method)
    if is_alpha:
        return Opacity(method) if rule.clears_alpha else method
    return WeightedMean(rule) if rule.weighs_colour else method


def partial_alpha(alpha: np.ndarray) -> np.ndarray | None:
    """A tile's alpha, or None if each pixel is clear or opaque."""
    # Adding one wraps the opaque to 0, and makes the clear 1.
    return np.ascontiguousarray(alpha) if (alpha + 1).max() > 1 else None


def shown_pixels(
    layer: Layer, channels: Channels, values: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """One mask for all bands of a read: a pixel shows if some colour of it is valid."""
    shown = np.zeros((*values.shape[:-3], 1, *values.shape[-2:]), bool)
    for output, channel in layer.planes(channels):
        if not (output.is_mask or layer.is_alpha(channel)):
            at = tuple(place - span.start for place, span in zip(channel, channels, strict=True))
            shown[at[:-1]] |= output.rule.native.valid(values[at]) & mask[at]
    return np.broadcast_to(shown, values.shape)


class WeightedMean(Mean):
    """Colour weighted by alpha, so that a pixel counts as much as it shows.

    While every valid pixel is opaque the state is that of a plain mean, which is quicker. Any
    other has the sums of colour times alpha, the counts, and the sums of alpha.
    """

    def _wide(self, level: int) -> np.dtype:
        bits = 16 * self.native.itemsize + 2 * level
        return np.dtype("u4" if bits <= 32 else "u8" if bits <= 64 else "f8")

    def start(self, tile: Tile) -> State:
        values, flags = super().start(tile)
        if tile.alpha is None:
            return values, flags
        weights = tile.alpha if tile.valid is None else select(tile.valid, tile.alpha, 0)
        return np.multiply(values, weights, dtype=f"u{2 * values.itemsize}"), flags, weights

    def reduce(self, state: State, level: int) -> State:
        if len(state) == 2:
            return super().reduce(state, level)
        sums, weights = (quads.combine(np.add, part, 0, self._wide(level)) for part in state[::2])
        return sums, quads.add_counts(state[1], level), weights

    def empty(self, like: State, shape: tuple[int, int], zeros: Areas | None) -> State:
        return tuple(np.zeros(shape, part.dtype) for part in like)

    def place(self, whole: State, where: Where, part: State) -> State:
        if len(whole) != len(part):
            wide = max(whole, part, key=len)[0].dtype
            whole, part = self._weighted(whole, wide), self._weighted(part, wide)
        return super().place(whole, where, part)

    def _weighted(self, state: State, wide: np.dtype) -> State:
        if len(state) == 3:
            return state
        sums, weights = (part.astype(wide) * np.iinfo(self.native).max for part in state)
        return sums, state[1], weights

    def state_bytes(self, level: int) -> int:
        return 2 * self._wide(level).itemsize + 4

    def exact(self, state: State, level: int) -> np.ndarray:
        if len(state) == 2:
            return super().exact(state, level)
        return state[0] / np.maximum(state[2], 1)

    def rounded(self, state: State, level: int) -> np.ndarray:
        if len(state) == 2:
            return super().rounded(state, level)
        if state[0].dtype == np.uint64 and self.stored.kind == "u":
            return divide_half_even(state[0], state[2]).astype(self.stored)
        return Method.rounded(self, state, level)


class Opacity(Method):
    """The alpha channel: what `inner` makes of it, but clear wherever the colours are blanked.

    The state is that of `inner`, and then the counts of the pixels that show.
    """

    def __init__(self, inner: Method) -> None:
        super().__init__(inner.rule)
        self._inner, self.blanks = inner, inner.blanks

    def start(self, tile: Tile) -> State:
        """The tile is masked as the colours are. What the mask hides is clear."""
        return *self._inner.start(Tile(tile.filled(0), (), None)), tile.flags()

    def reduce(self, state: State, level: int) -> State:
        return *self._inner.reduce(state[:-1], level), quads.add_counts(state[-1], level)

    def empty(self, like: State, shape: tuple[int, int], zeros: Areas | None) -> State:
        return *self._inner.empty(like[:-1], shape, zeros), np.zeros(shape, like[-1].dtype)

    def place(self, whole: State, where: Where, part: State) -> State:
        whole[-1][where] = part[-1]
        return *self._inner.place(whole[:-1], where, part[:-1]), whole[-1]

    def settled(self, state: State, level: int) -> State:
        shown = state[-1] if state[-1].min() < 4**level else uniform(4**level, state[-1].shape)
        return *self._inner.settled(state[:-1], level), shown

    def counts(self, state: State) -> np.ndarray:
        return state[-1]

    def state_bytes(self, level: int) -> int:
        return self._inner.state_bytes(level) + 4

    def pixels(self, state: State, level: int, keep: np.ndarray | None) -> np.ndarray:
        pixels = self._inner.pixels(state[:-1], level, None)
        return pixels if keep is None else select(keep, pixels, 0)


class OpacityWithGaps(Opacity):
    """Alpha beside a nodata value that is not 0, and so is an opacity like any other.

    A *gap* is a pixel that does not show, and whose alpha is the nodata value. It counts as clear.
    A footprint of nothing but gaps is a gap again, as no task need visit it. So the state begins
    with a flag that is 1 where a footprint has some other pixel.
    """

    def __init__(self, inner: Method) -> None:
        super().__init__(inner)
        if inner.stored.kind in "iu":
            # Moved off nodata, what is opaque would be slightly translucent.
            inner.nodata = [value for value in inner.nodata if value != np.iinfo(inner.stored).max]

    def start(self, tile: Tile) -> State:
        is_other = tile.values != self.rule.native.fill_value
        return is_other.view(np.uint8) | tile.flags(), *super().start(tile)

    def reduce(self, state: State, level: int) -> State:
        return quads.combine(np.maximum, state[0], 0), *super().reduce(state[1:], level)

    def empty(self, like: State, shape: tuple[int, int], zeros: Areas | None) -> State:
        return np.zeros(shape, np.uint8), *super().empty(like[1:], shape, zeros)

    def place(self, whole: State, where: Where, part: State) -> State:
        whole[0][where] = part[0]
        return whole[0], *super().place(whole[1:], where, part[1:])

    def settled(self, state: State, level: int) -> State:
        return state[0], *super().settled(state[1:], level)

    def state_bytes(self, level: int) -> int:
        return super().state_bytes(level) + 1

    def pixels(self, state: State, level: int, keep: np.ndarray | None) -> np.ndarray:
        pixels = super().pixels(state[1:], level, keep)
        return select(state[0].view(bool), pixels, self.rule.overview.blank)
