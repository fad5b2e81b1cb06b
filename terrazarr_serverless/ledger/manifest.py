"""The manifest: a run's plan, by rule, as frozen values and as JSON."""

from __future__ import annotations

import base64
import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from ..errors import Corrupt, Refused
from ..model import jsonio
from ..model.grid import Axis, Channels
from ..model.rule import Rule
from ..model.source import Layout
from ..points.cloud import Cloud

FORMAT = 1


@dataclass(frozen=True)
class OutputVariable:
    """A variable of the pyramid."""

    name: str
    rule: Rule
    sample_step: int
    band: int | None = None
    is_mask: bool = False

    def own(self, channel: tuple[Any, ...]) -> tuple[Any, ...]:
        """The variable's part of anything that has one item for each source channel dimension."""
        return () if self.is_mask else channel if self.band is None else channel[:-1]

    def takes(self, channel: tuple[int, ...]) -> bool:
        return not any(channel) if self.is_mask else self.band in (None, *channel[-1:])


@dataclass(frozen=True)
class Windows:
    """How a layer is cut into tasks."""

    side: int
    """Pixels along a window of map 0."""
    channels: tuple[int, ...]
    """A window's extent along each channel dimension."""
    slab: tuple[int, ...] | None = None
    """If the layer is re-tiled first: what a task of that map reads, in whole source blocks."""


@dataclass(frozen=True)
class Layer:
    """A raster of the source, and the variables that are made from it."""

    group: str
    layout: Layout
    rows: Axis
    cols: Axis
    levels: tuple[tuple[int, int], ...]
    outputs: tuple[OutputVariable, ...]
    absent: str
    """The value of pixels that the source does not store."""
    skips_absent: bool
    """Whether such pixels leave no trace in the pyramid, so that nothing need visit them."""
    cloud: Cloud | None = None

    @property
    def channel_shape(self) -> tuple[int, ...]:
        return self.layout.shape[:-2]

    def planes(self, channels: Channels) -> Iterator[tuple[OutputVariable, tuple[int, ...]]]:
        """Each variable and source channel among `channels`, always in the same order."""
        for channel in product(*channels):
            yield from ((output, channel) for output in self.outputs if output.takes(channel))

    def is_masked(self, channel: tuple[int, ...]) -> bool:
        return self.layout.masked and channel[-1:] != (self.layout.alpha,)

    def has_zero_background(self, output: OutputVariable, channel: tuple[int, ...]) -> bool:
        """Whether the pixels that no task visits are valid zeros, and not nodata."""
        unmasked = not output.is_mask and not self.is_masked(channel)
        return unmasked and output.rule.zero_is_background


@dataclass(frozen=True)
class LayerPlan:
    """A layer's share of the run."""

    layer: Layer
    windows: Windows
    occupied: str
    """One bit for each window of map 0, set if it has a task."""
    occupied_slabs: str | None = None


@dataclass(frozen=True)
class Storing:
    """How chunks are stored."""

    chunk: int
    shard: int
    sharded: bool
    codec: dict[str, Any] | None


@dataclass(frozen=True)
class Manifest:
    run: str
    """First in the JSON, so that a worker can check it with one short read."""
    format: int
    written_by: str
    source: str
    source_print: str
    """A hash of the source's metadata."""
    pixel_print: str
    """A hash of what the options make of it."""
    options: dict[str, Any]
    storing: Storing
    folders: tuple[str, ...]
    """Every folder of levels or of other variables that the run writes."""
    groups: tuple[str, ...]
    parts: tuple[LayerPlan, ...]

    @classmethod
    def parse(cls, data: bytes, url: str) -> Manifest:
        try:
            fields = json.loads(data)
            if fields["format"] > FORMAT:
                raise Refused(
                    f"{url} was written by terrazarr-serverless {fields['written_by']}, in a "
                    "newer format: upgrade to that version."
                )
            return jsonio.load(cls, fields)
        except Refused:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Corrupt(
                f"{url} is damaged: remove the output yourself, or choose another."
            ) from error


def pack_bits(bits: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(np.packbits(bits).tobytes())).decode()


def unpack_bits(text: str, shape: tuple[int, ...]) -> np.ndarray:
    packed = np.frombuffer(zlib.decompress(base64.b64decode(text)), np.uint8)
    return np.unpackbits(packed, count=math.prod(shape)).view(bool).reshape(shape)
