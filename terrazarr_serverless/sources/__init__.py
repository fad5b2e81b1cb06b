"""Inputs: describing them for the planner, and reading them in workers."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..model.source import Layout, Reader
    from ..storage import Meter


def reader_module(reader: str) -> str:
    """The module of a `Layout.reader`. A worker imports only those that it needs."""
    return reader if "." in reader else f"{__name__}.{reader}.reader"


def open_reader(layout: Layout, read_plans: list[Any], meter: Meter) -> Reader:
    module = importlib.import_module(reader_module(layout.reader))
    return module.open_reader(layout, read_plans, meter)
