"""What the benchmarks share: arguments, running our command, and tables."""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from terrazarr_serverless.model.keys import HOME

from .measure import Measured, measure

OURS = (sys.executable, "-m", "terrazarr_serverless")
RECORDS = f"{HOME}/records"


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--work", type=_folder, required=True, help="a folder that keeps the rasters for reuse"
    )
    parser.add_argument("--workers", type=int, default=2)
    return parser


def _folder(text: str) -> Path:
    (path := Path(text).resolve()).mkdir(parents=True, exist_ok=True)
    return path


def ours(verb: str, source: object, output: object, *flags: object) -> tuple[Measured, Any]:
    """`run` or `plan`, measured, with what it reports."""
    measured = measure(*OURS, verb, "--input", source, "--output", output, "--json", *flags)
    return measured, json.loads(measured.stdout)


def ours_once(verb: str, source: Path, *flags: object) -> tuple[Measured, Any]:
    """The same, to an output that is thrown away."""
    with tempfile.TemporaryDirectory(dir=source.parent) as scratch:
        return ours(verb, source, Path(scratch, "out.zarr"), *flags)


def stored_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def task_usages(store: Path, stage: str) -> list[dict[str, float]]:
    """What each task of a stage wrote into its record."""
    records = store.glob(f"{RECORDS}/*/{stage}/*")
    return [json.loads(record.read_bytes())["usage"] for record in records]


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f} MiB" if size >= 10 * 2**20 else f"{size / 2**20:.2f} MiB"


def say(text: str = "") -> None:
    sys.stdout.write(text + "\n")
    sys.stdout.flush()


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, each row as soon as it is known."""
    say(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
    for row in rows:
        say(f"| {' | '.join(map(str, row))} |")
