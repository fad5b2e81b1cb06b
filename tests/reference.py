"""A pyramid by the definitions, a pixel at a time, in exact arithmetic. Shares no code."""

import cmath
import math
from collections import Counter
from fractions import Fraction

import numpy as np


def level_shapes(height, width, min_dimension, edge="trim"):
    shapes = [(height, width)]
    rounded = math.ceil if edge == "pad" else math.floor
    while shapes[-1] != (1, 1):
        shape = tuple(rounded(Fraction(n, 2 ** len(shapes))) for n in (height, width))
        if min(shape) < 1 or max(shape) < min_dimension:
            break
        shapes.append(shape)
    return shapes


def validity(values, nodata=None, mask=None):
    valid = np.isfinite(values)
    if nodata is not None:
        valid &= values != values.dtype.type(nodata)
    return valid if mask is None else valid & mask


def overview_form(dtype, method, nodata, overview_dtype=None, fill_value=0):
    """The overviews' dtype, their nodata or None, and their fill."""
    dtype = np.dtype(dtype)
    if overview_dtype or (dtype.kind == "b" and method == "mean"):
        dtype, nodata = np.dtype("complex64" if dtype.kind == "c" else "float32"), None
    elif method == "sum":
        wide = {"b": "u8", "u": "u8", "i": "i8", "f": "f8", "c": "c16"}[dtype.kind]
        dtype, nodata = np.dtype(wide), {"u8": 2**64 - 1, "i8": -(2**63)}.get(wide)
    if nodata is None and dtype.kind in "fc":
        nodata = math.nan if dtype.kind == "f" else complex(math.nan, math.nan)
    return dtype, nodata, fill_value if nodata is None else nodata


def overview(values, level, shape, method="mean", nodata=None, min_valid=0.3, mask=None, **form):
    """One level of an array whose last two axes are rows and columns."""
    dtype, own_nodata, fill = overview_form(values.dtype, method, nodata, **form)
    result = np.full((*values.shape[:-2], *shape), fill, dtype)
    valid = validity(values, nodata, mask)
    shown = np.broadcast_to(True if mask is None else mask, values.shape)
    keeps_raw = dtype == values.dtype and not (form.get("overview_dtype") and nodata is not None)
    size = 2**level
    for *channel, row, col in np.ndindex(result.shape):
        plane, good = values[tuple(channel)], valid[tuple(channel)]
        if method in ("decimate", "nearest"):
            offset = size // 2 if method == "nearest" else 0
            at = tuple(
                n * size + (offset if n * size + offset < limit else 0)
                for n, limit in zip((row, col), plane.shape, strict=True)
            )
            if good[at] or (keeps_raw and shown[tuple(channel)][at]):
                result[(*channel, row, col)] = plane[at]
            continue
        footprint = good[row * size : (row + 1) * size, col * size : (col + 1) * size]
        share = footprint.sum() / footprint.size
        if share > 0 and (share >= min_valid or method in ("sum", "first")):
            exact = _exact(plane, good, level, row, col, method)
            result[(*channel, row, col)] = _stored(exact, dtype, own_nodata)
    return result


def _exact(plane, good, level, row, col, method):
    """A Fraction or a complex number, or None where nothing is valid."""
    size = 2**level
    where = np.s_[row * size : (row + 1) * size, col * size : (col + 1) * size]
    found = plane[where][good[where]].tolist()
    if not found:
        return None
    if plane.dtype.kind != "c":
        found = [Fraction(value) for value in found]
    if method == "majority":
        return max(sorted(set(found)), key=found.count)
    if level == 0 or method in ("mean", "sum", "min", "max"):
        total = sum(found)
        return {"min": min, "max": max, "sum": sum}.get(method, lambda _: total / len(found))(found)
    below = [
        _exact(plane, good, level - 1, 2 * row + down, 2 * col + across, method)
        for down in (0, 1)
        for across in (0, 1)
    ]
    below = [value for value in below if value is not None]
    if method == "first":
        return below[0]
    if method == "mode":
        return max(below, key=Counter(below).get)
    below.sort()
    return (below[(len(below) - 1) // 2] + below[len(below) // 2]) / 2


def _stored(exact, dtype, nodata):
    convert = {"c": complex, "f": float}.get(dtype.kind, round)
    value = dtype.type(convert(exact))
    if nodata is None or cmath.isnan(nodata) or value != dtype.type(nodata):
        return value
    upward = exact.real >= value.item().real
    if dtype.kind in "iu":
        return int(value) + (1 if upward and value < np.iinfo(dtype).max else -1)
    real = np.nextafter(value.real, value.real.dtype.type(math.inf if upward else -math.inf))
    return complex(real, value.imag) if dtype.kind == "c" else real


def footprint(plane, level, row, col):
    size = 2**level
    return plane[..., row * size : (row + 1) * size, col * size : (col + 1) * size]


def class_counts(values, nodata=None, mask=None):
    found = Counter(values[validity(values, nodata, mask)].tolist())
    return {str(value + 0): found[value] for value in sorted(found)}


def fractions(values, level, shape, classes, nodata=None, mask=None):
    """(channels…, class, rows, columns)."""
    valid = validity(values, nodata, mask)
    result = np.zeros((*values.shape[:-2], len(classes), *shape), "float32")
    for *channel, index, row, col in np.ndindex(result.shape):
        own, good = (footprint(each[tuple(channel)], level, row, col) for each in (values, valid))
        result[(*channel, index, row, col)] = own[good].tolist().count(classes[index]) / 4**level
    return result


def overview_with_alpha(bands, level, shape, method, min_valid, mask=True, nodata=None):
    """Of unsigned colours followed by an alpha band. `nodata` is not 0."""
    colours = bands[:-1]
    alpha = bands[-1] * (mask & validity(colours, nodata).any(axis=0))
    shows, everywhere = alpha > 0, np.ones(alpha.shape, bool)
    result = np.concatenate(
        [
            overview(colours, level, shape, method, None, min_valid, shows, fill_value=nodata or 0),
            overview(alpha[None], level, shape, method),
        ]
    )
    for row, col in np.ndindex(shape):
        weights = footprint(alpha, level, row, col).ravel().tolist()
        share = sum(map(bool, weights)) / len(weights)
        if not share and (footprint(bands[-1], level, row, col) == nodata).all():
            result[-1, row, col] = nodata
        elif share < min_valid and method not in ("sum", "first", "decimate", "nearest"):
            result[-1, row, col] = 0
        elif share and method in ("mean", "median"):
            for band, colour in enumerate(colours):
                exact = _exact(colour, shows, level, row, col, method)
                if method == "mean":
                    own = footprint(colour, level, row, col).ravel().tolist()
                    exact = Fraction(sum(map(int.__mul__, own, weights)), sum(weights))
                result[band, row, col] = _stored(exact, bands.dtype, nodata)
            if nodata != np.iinfo(bands.dtype).max:
                exact = _exact(alpha, everywhere, level, row, col, method)
                result[-1, row, col] = _stored(exact, bands.dtype, nodata)
    return result


def statistics(values, nodata=None, mask=None):
    """Of a raster small enough that the sample is all of it."""
    valid = validity(values, nodata, mask)
    found = values[valid]
    found = np.abs(found.astype("c16")) if values.dtype.kind == "c" else found.astype("f8")
    result = {"count": found.size, "nan_fraction": 1 - found.size / values.size}
    for name in ("min", "max", "mean", "std"):
        result[name] = getattr(found, name)() if found.size else None
    ranks = (1, 2, 5, 25, 50, 75, 95, 98, 99)
    result["percentiles"] = {str(p): np.percentile(found, p) if found.size else None for p in ranks}
    return result
