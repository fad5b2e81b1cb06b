"""What to show of a variable, and the ways in which it can be shown."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..inspect.labels import channel_axes
from ..inspect.pyramid import Channel, PyramidVariable
from ..inspect.statistics import summarise

STRETCHES = {
    "channel": "2 to 98 % of this channel",
    "all": "2 to 98 % of all channels",
    "extremes": "Minimum to maximum",
    "bytes": "0 to 255",
}


@dataclass(frozen=True)
class Choice:
    variable: PyramidVariable
    channel: Channel
    mode: str
    stretch: str
    colormap: str | None = None
    """None for the mode's own."""
    limits: tuple[float | None, float | None] = (None, None)
    """In physical units. Each one that is given replaces the stretch's."""
    masked: bool = True
    """Whether an alpha band or the variable `mask` hides pixels."""

    @property
    def channels(self) -> list[Channel]:
        """Those that are drawn: red, green and blue, or the one."""
        if self.mode != "rgb":
            return [self.channel]
        return [(*self.channel[:-1], band) for band in colour_bands(self.variable)]


def _roles(variable: PyramidVariable) -> list[str]:
    roles = variable.native.attrs.get("color_interpretation")
    fits = isinstance(roles, list) and variable.channel_shape[-1:] == (len(roles),)
    return [str(role).lower() for role in roles or ()] if fits else []


def colour_bands(variable: PyramidVariable) -> list[int]:
    """Red, green and blue along the last channel dimension; empty if it is no colour image."""
    roles, colours = _roles(variable), ("red", "green", "blue")
    if set(colours) <= set(roles):
        return [roles.index(colour) for colour in colours]
    bands = variable.dtype == np.uint8 and variable.channel_shape[-1:] in ((3,), (4,))
    return [0, 1, 2] if bands and not channel_axes(variable)[-1].is_time else []


def palette(variable: PyramidVariable) -> dict[str, list[int]]:
    """A GeoTIFF's colours by value. Other sources use the attribute's name for other things."""
    stated = variable.native.attrs.get("colormap")
    entries = stated.items() if isinstance(stated, dict) else ()
    return {value: colour for value, colour in entries if _is_colour(colour)}


def _is_colour(item: object) -> bool:
    if not isinstance(item, list) or len(item) not in (3, 4):
        return False
    return all(isinstance(part, int) and 0 <= part <= 255 for part in item)


def _has_classes(variable: PyramidVariable) -> bool:
    if variable.dtype.kind == "b":
        return variable.method not in ("mean", "average", "sum")
    return "flag_values" in variable.native.attrs or bool(palette(variable))


def modes(variable: PyramidVariable) -> list[str]:
    """The ways to show a variable, the default first."""
    if variable.dtype.kind == "c":
        return ["phase", "amplitude"]
    found = ["classes", "values"] if _has_classes(variable) else ["values"]
    if not colour_bands(variable):
        return found
    roles = _roles(variable)
    meant = "red" in roles or not (roles or _has_classes(variable))
    return ["rgb", *found] if meant else [*found, "rgb"]


def stretches(variable: PyramidVariable, mode: str) -> list[str]:
    """The colour ranges that make sense, the default first."""
    if mode in ("classes", "phase"):
        return []
    found = ["channel", "all", "extremes"] if variable.channel_shape else ["channel", "extremes"]
    return ["bytes", *found] if mode == "rgb" and variable.dtype == np.uint8 else found


def first_channel(variable: PyramidVariable) -> Channel:
    """The first that is not empty."""
    channels = summarise(variable).channels
    filled = [] if channels is None else np.argwhere(~channels.empty)[:1].tolist()
    return tuple(filled[0]) if filled else (0,) * len(variable.channel_shape)


def first_look(variable: PyramidVariable, colormap: str | None = None) -> Choice:
    """How a variable is shown to others: times share one range, so that they can be compared."""
    mode = modes(variable)[0]
    stretch = next(iter(stretches(variable, mode)), "")
    if stretch == "channel" and all(axis.is_time for axis in channel_axes(variable)):
        stretch = "all"
    return Choice(variable, first_channel(variable), mode, stretch, colormap)


def first_variable(variables: list[PyramidVariable]) -> PyramidVariable:
    """The first that is no mask, and not in the overviews alone as class fractions are."""
    return min(variables, key=lambda each: (_is_mask(each), each.native.level.number))


def mark(variable: PyramidVariable, channel: Channel) -> str:
    """Says so if a channel is empty or constant."""
    channels = summarise(variable).channels
    if channels is not None and channels.empty[channel]:
        return "empty"
    if channels is not None and channels.constant[channel]:
        return "constant amplitude" if variable.dtype.kind == "c" else "constant"
    return ""


class Hider(NamedTuple):
    """A channel that hides pixels where it is zero."""

    variable: PyramidVariable
    channel: Channel


def _is_mask(variable: PyramidVariable) -> bool:
    return variable.name == "mask" and variable.dtype.kind == "b" and not variable.channel_shape


def alpha_band(variable: PyramidVariable) -> int | None:
    roles = _roles(variable)
    return roles.index("alpha") if "alpha" in roles else None


def hiders(variable: PyramidVariable, channel: Channel) -> list[Hider]:
    found = []
    mask = variable.pyramid.variables.get("mask")
    if mask is not None and mask is not variable and _is_mask(mask):
        found.append(Hider(mask, ()))
    if (alpha := alpha_band(variable)) is not None and channel[-1] != alpha:
        found.append(Hider(variable, (*channel[:-1], alpha)))
    return found
