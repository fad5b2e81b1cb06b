"""The settled treatment of one variable's pixels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..errors import Refused


def spell(value: Any) -> str:
    """A scalar as text that loses nothing, since JSON has no NaN and no complex numbers."""
    plain = np.asarray(value).item()
    return repr(int(plain) if isinstance(plain, bool) else plain)


def scalar(text: str, dtype: str | np.dtype) -> Any:
    """The inverse of `spell`."""
    dtype = np.dtype(dtype)
    return dtype.type({"f": float, "c": complex}.get(dtype.kind, int)(text))


def in_dtype(value: Any, dtype: np.dtype, what: str, remedy: str) -> str:
    value = value.item() if isinstance(value, np.generic) else value
    if dtype.kind in "fc":
        try:
            with np.errstate(over="raise"):
                nan = value != value and dtype.kind == "c"
                return spell(dtype.type(complex(math.nan, math.nan) if nan else value))
        except (FloatingPointError, OverflowError, TypeError):
            problem = "overflows"
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not isinstance(value, complex) and least <= value <= most and value % 1 == 0:
            return spell(int(value))
        problem = f"is no whole number from {least} to {most}, as befits"
    raise Refused(f"The {what}, {value}, {problem} its dtype {dtype}: {remedy}.")


def nodata_in(dtype: np.dtype, name: str, own: Sequence[Any], option: Any) -> tuple[str, ...]:
    """A variable's nodata values: those of the option, else the file's own."""
    remedy = "override the file's with --nodata VALUE or --nodata none"
    if option is not None:
        own, remedy = () if option == "none" else (option,), "give another --nodata"
    return tuple(
        dict.fromkeys(in_dtype(value, dtype, f"nodata of {name}", remedy) for value in own)
    )


@dataclass(frozen=True)
class Encoding:
    """How the pixels of a level are stored."""

    dtype: str
    fill: str
    """What a chunk that is not stored reads as: the first of `nodata`, where there is one."""
    nodata: tuple[str, ...]

    @property
    def fill_value(self) -> Any:
        return scalar(self.fill, self.dtype)

    @property
    def finite_nodata(self) -> list[Any]:
        values = (scalar(text, self.dtype) for text in self.nodata)
        return [value for value in values if np.isfinite(value)]


@dataclass(frozen=True)
class Rule:
    method: str
    min_valid: float
    native: Encoding
    overview: Encoding

    def encoding(self, level: int) -> Encoding:
        return self.overview if level else self.native

    @property
    def zero_is_background(self) -> bool:
        """Whether zero is a valid value and the fill of every level.

        Unmasked regions of zeros then cost nothing: they stay zero whatever the method.
        """
        return self.native == self.overview and not self.native.nodata and self.native.fill == "0"
