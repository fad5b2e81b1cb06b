"""Reads a list of conversions, as CSV or JSON Lines, and checks all of it."""

from __future__ import annotations

import contextlib
import csv
import difflib
import io
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import Fault, Refused
from ..model import limits
from ..options import DEFINITIONS, Options, flag_of
from ..storage import Location

log = logging.getLogger(__name__)

SHARED = ("backend", "config", "workers", "memory_limit", "max_cost", "prices")
"""Options of the workers and of the bill, which all jobs have in common."""

_SIDES = ("input", "output")
_ALIASES = {flag_of(name)[2:].replace("-", "_"): name for name in DEFINITIONS}
_ERRORS_SHOWN = 10

Rows = Iterator[tuple[int, dict[str, Any]]]


@dataclass(frozen=True, slots=True)
class Job:
    line: int
    input: str
    output: str
    options: Options

    def location(self, side: str) -> Location:
        return Location.parse(getattr(self, side), self.options.storage_options(side))

    def locations(self) -> dict[str, Location]:
        """Its input, its output, and its base if it has one."""
        found = {side: self.location(side) for side in _SIDES}
        if base := self.options.base:
            found["base"] = Location.parse(base, self.options.storage_options("output"))
        return found


def read_jobs(path: str, given: Mapping[str, Any]) -> list[Job]:
    """`given` holds the options of the command line, which a job's own override."""
    common = Options.of(given)
    defaults = {name: getattr(common, name) for name in given if name != "max_cost"}
    text = _text(Location.parse(path, common.storage_options("input")))
    is_json = re.match(r"\s*[{[]", text) or re.search(r'^\{ ?"', text, re.MULTILINE)
    rows = _json_rows(text) if is_json else _csv_rows(text)
    jobs, errors = [], []
    ignored: dict[str, None] = {}
    try:
        for line, row in rows:
            known = {name: value for name, value in row.items() if _is_known(name)}
            ignored |= dict.fromkeys(name for name in row if name not in known)
            try:
                jobs.append(_job(line, known, defaults))
            except Refused as error:
                errors.append(f"line {line}: {error}")
        _check_overlaps(jobs)
    except Refused as error:
        errors.append(str(error))
    if errors:
        lines = [f"{path}, {error}" for error in errors[:_ERRORS_SHOWN]]
        more = len(errors) - len(lines)
        raise Refused("\n".join([*lines, f"Further wrong lines: {more:,}."] if more else lines))
    if not jobs:
        raise Refused(f"{path} lists no job: give one a line, with its input and its output.")
    if ignored:
        names = ", ".join(repr(name[:80]) for name in list(ignored)[:_ERRORS_SHOWN])
        log.warning(f"{path} has columns that are no options, and are ignored: {names}.")
    return jobs


def _text(location: Location) -> str:
    try:
        data = location.open().read("", 0, limits.LIST_BYTES + 1)
    except Fault as fault:
        raise Refused(f"The jobs file cannot be read. {fault}") from fault
    if len(data) > limits.LIST_BYTES:
        raise Refused(f"{location.url} is over {limits.LIST_BYTES // 2**20} MiB: split it.")
    with contextlib.suppress(UnicodeDecodeError):
        if "\0" not in (text := data.decode("utf-8-sig")):
            return text
    raise Refused(f"{location.url} is not UTF-8 text: save it as CSV UTF-8, or as JSON Lines.")


@contextlib.contextmanager
def _at(line: int) -> Iterator[None]:
    try:
        yield
    except Refused as error:
        raise Refused(f"line {line}: {error}") from None


def _name(heading: str) -> str:
    """The option that a heading means: chunk_size, --chunk-size and Chunk Size are one."""
    name = re.sub(r"[\s-]+", "_", heading.strip().lstrip("-").lower())
    return _ALIASES.get(name, name)


def _is_known(name: str) -> bool:
    return not name or name in DEFINITIONS or name in _SIDES


def _near_miss(name: str) -> str | None:
    """The option of which a name looks like a misspelling. `date` is none of `update`."""
    names = [*_SIDES, *DEFINITIONS]
    alike = [other for other in names if other[0] == name[0]]
    close = difflib.get_close_matches(name, names, 1, 0.85)
    close += difflib.get_close_matches(name, alike, 1, 0.75 if len(name) > 3 else 0.66)
    close += [other for other in alike if other == f"{name}_size"]
    return close[0] if close else None


def _names(headings: Iterable[str]) -> list[str]:
    names: list[str] = []
    for heading in headings:
        name = _name(heading)
        if name in SHARED:
            raise Refused(f"{name} is the same for all jobs: give {flag_of(name)} to the command.")
        if not _is_known(name):
            if close := _near_miss(name):
                raise Refused(
                    f"{heading[:80]!r} is not input, output or an option: did you mean {close!r}? "
                    "If it is a column of your own, give it another name."
                )
            name = heading
        elif name and name in names:
            raise Refused(f"{name} is given twice: keep one.")
        names.append(name)
    return names


def _json_rows(text: str) -> Rows:
    for line, content in enumerate(io.StringIO(text, newline=None), 1):
        if not content.strip():
            continue
        with _at(line):
            try:
                row = json.loads(content)
                # A dict would keep only the last of two equal keys.
                pairs = json.loads(content, object_pairs_hook=list)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", "too large a value")
                raise Refused(f"This is not JSON ({cause}): write one object a line.") from None
            if not isinstance(row, dict):
                raise Refused('Write one object a line, as {"input": …, "output": …}, in no list.')
            names = _names(key for key, _ in pairs)
        yield line, {name: row[key] for name, (key, _) in zip(names, pairs, strict=True)}


def _csv_rows(text: str) -> Rows:
    file = io.StringIO(text, newline=None)
    first, delimiter, headings = _header(file)
    with _at(first):
        names = _names(headings)
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first + 1
    try:
        for raw in reader:
            cells = [cell.strip() for cell in raw]
            if any(cells) and cells != headings:
                if any(cells[len(names) :]):
                    raise Refused(
                        f"line {line}: There are more cells than headings: put a value that holds "
                        f"{delimiter!r} in double quotes."
                    )
                yield line, {name: cell for name, cell in zip(names, cells, strict=False) if cell}
            line = first + reader.line_num + 1
    except csv.Error as error:
        raise Refused(f"line {line}: This is not CSV ({error}): check its quotes.") from None


def _header(file: Iterable[str]) -> tuple[int, str, list[str]]:
    """Its line, its delimiter and its headings. A title or Excel's `sep=;` may stand above it."""
    line = 1
    for line, content in enumerate(file, 1):
        fullest = 0
        for delimiter in ",;\t|":
            cells = next(csv.reader([content[:8192]], delimiter=delimiter, skipinitialspace=True))
            headings = [cell.strip() for cell in cells]
            if set(_SIDES) <= set(map(_name, headings)):
                return line, delimiter, headings
            fullest = max(fullest, sum(map(bool, headings)))
        if fullest > 1 and not content.startswith("#"):
            break
    raise Refused(
        f"line {line}: There are no headings named input and output: begin the file with a line "
        "such as input,output,method."
    )


def _job(line: int, row: dict[str, Any], defaults: Mapping[str, Any]) -> Job:
    if "" in row:
        raise Refused("A value has no heading: name its option, or remove it.")
    sides = [row.pop(side, None) for side in _SIDES]
    for side, value in zip(_SIDES, sides, strict=True):
        if not isinstance(value, str) or not value.strip():
            raise Refused(f"The {side} is missing, or is not text: give a path or a URL.")
        if re.search(r"[\x00-\x1f\ud800-\udfff]", value):
            raise Refused(f"The {side} holds a line break or another control character: remove it.")
    values = {**defaults, **{name: value for name, value in row.items() if value is not None}}
    options = Options.of(values)
    if merged := {
        name: {**defaults[name], **getattr(options, name)}
        for name in row.keys() & defaults.keys()
        if DEFINITIONS[name].repeatable
    }:
        options = Options.of(values | merged)
    job = Job(line, sides[0], sides[1], options)
    for location in job.locations().values():
        try:
            os.fsencode(location.url)
        except UnicodeEncodeError:
            raise Refused(f"This locale cannot spell {location.url!a}: use a UTF-8 one.") from None
    return job


def _check_overlaps(jobs: Sequence[Job]) -> None:
    """In sorted order, all that lies in a folder follows it, so one pass finds every overlap."""
    places = []
    for job in jobs:
        for side, location in job.locations().items():
            url = os.path.realpath(location.url) if location.scheme == "file" else location.url
            places.append((f"{url.rstrip('/')}/", job.line, side, location))
    around: dict[str, list[tuple[str, int, str, Location]]] = {"read": [], "written": []}
    for place in sorted(places, key=lambda place: place[:3]):
        path, line, side, location = place
        for stack in around.values():
            while stack and not path.startswith(stack[-1][0]):
                stack.pop()
        rivals = around["written"] + (around["read"] if side == "output" else [])
        for _, other_line, other_side, other in rivals:
            if location.overlaps(other):
                raise Refused(
                    f"line {line}: The {side} {location.url} overlaps the {other_side} of line "
                    f"{other_line}, {other.url}: give each job an output apart from all others "
                    "and from every input and base."
                )
        around["written" if side == "output" else "read"].append(place)
