"""The whole scene as a small picture with no axes."""

from __future__ import annotations

import io
import logging

import numpy as np
from matplotlib.image import imsave

from ..inspect.pyramid import PyramidVariable
from .choice import first_look
from .chunks import ChunkCache
from .colours import paint
from .frame import MOST_CELLS, Viewport, read_frame, sight

SIDE = 512


def thumbnail(variable: PyramidVariable, colormap: str | None = None, software: str = "") -> bytes:
    """A PNG that is clear where there is no data."""
    viewport = Viewport.whole(variable, SIDE)
    seen = sight(variable, viewport)
    assert seen is not None
    if seen.covered > MOST_CELLS:
        logging.getLogger(__name__).warning(
            "The pyramid has no coarse level, so its picture reads %s pixels.", f"{seen.covered:,}"
        )
    cache = ChunkCache(variable.pyramid.storage, limit=0)
    rgba = paint(read_frame(cache, first_look(variable, colormap), seen)).rgba
    rows, cols = (
        ((np.arange(size) + 0.5) * cells / size).astype(int)
        for size, cells in zip((viewport.height, viewport.width), rgba.shape, strict=False)
    )
    file = io.BytesIO()
    origin = "upper" if variable.pyramid.pixel_space else "lower"
    imsave(file, rgba[rows][:, cols], format="png", origin=origin, metadata={"Software": software})  # type: ignore[arg-type]
    return file.getvalue()
