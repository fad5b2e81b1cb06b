"""Settles each variable's method, nodata and dtypes, or refuses them."""

from __future__ import annotations

import math

import numpy as np

from ..errors import Refused
from ..model.rule import Encoding, Rule, in_dtype, nodata_in, spell
from ..model.source import Variable
from ..options import DEFAULT_MIN_VALID, Options
from ..pixels.methods import METHODS, Sum


def make_rule(variable: Variable, dtype: np.dtype, group: str, options: Options) -> Rule:
    if dtype.kind not in "biufc" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise Refused(
            f"{variable.name} has dtype {dtype}, which zarr v3 rasters cannot have: convert it, "
            "or leave it out with --variables."
        )
    method = _method(variable, dtype, group, options)
    native = _native(variable, dtype, options)
    min_valid = DEFAULT_MIN_VALID if options.min_valid is None else options.min_valid
    return Rule(method, min_valid, native, _overview(native, method, options))


def mask_rule(data: Rule) -> Rule:
    """An overview of a mask is true where the data's method leaves data."""
    method = {"sum": "first"}.get(data.method, data.method)
    encoding = Encoding("bool", "0", ())
    return Rule("max" if METHODS[method].blanks else method, data.min_valid, encoding, encoding)


def method_keys(group: str, name: str) -> tuple[str, ...]:
    """The names by which --method may address a variable, the most specific first."""
    return f"/{group}/{name}", f"{group}/{name}", name


def _method(variable: Variable, dtype: np.dtype, group: str, options: Options) -> str:
    default = "mode" if variable.kind == "classes" or dtype.kind == "b" else "mean"
    chosen = [options.method.get(key) for key in (*method_keys(group, variable.name), "")]
    method = next(filter(None, chosen), "decimate" if dtype.kind == "c" else default)
    if dtype.kind == "c" and METHODS[method].needs_order:
        usable = ", ".join(name for name, kind in METHODS.items() if not kind.needs_order)
        raise Refused(
            f"{variable.name} is complex, and has no order for {method}: use one of {usable}."
        )
    if method == "sum" and np.any(variable.attrs.get("add_offset", 0)):
        raise Refused(
            f"{variable.name} is packed with an add_offset, which a sum would count only once: "
            "pass the decoded data to to_geozarr, or use another method."
        )
    return method


def _native(variable: Variable, dtype: np.dtype, options: Options) -> Encoding:
    if nodata := nodata_in(dtype, variable.name, variable.nodata, options.nodata):
        return Encoding(dtype.name, nodata[0], nodata)
    if dtype.kind in "fc":
        return _own_nodata(dtype)
    what = f"fill value of {variable.name}"
    fill = in_dtype(options.fill_value or 0, dtype, what, "give another --fill-value")
    return Encoding(dtype.name, fill, ())


def _overview(native: Encoding, method: str, options: Options) -> Encoding:
    dtype = np.dtype(native.dtype)
    if options.overview_dtype or (dtype.kind == "b" and method == "mean"):
        return _own_nodata(np.dtype("complex64" if dtype.kind == "c" else "float32"))
    return _own_nodata(Sum.dtype_for(dtype)) if method == "sum" else native


def _own_nodata(dtype: np.dtype) -> Encoding:
    values = {"f": math.nan, "c": complex(math.nan, math.nan), "i": -(2**63), "u": 2**64 - 1}
    text = spell(dtype.type(values[dtype.kind]))
    return Encoding(dtype.name, text, (text,))
