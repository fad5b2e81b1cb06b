"""`plan`: what `run` would do, and its cost."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from ..options import Options
from .common import (
    given_options,
    json_option,
    print_json,
    print_table,
    reporting,
    size_text,
    with_options,
)
from .run import check_locations, usage_text, with_locations

if TYPE_CHECKING:
    from ..driver.conversion import Conversion


@click.command("plan")
@with_locations
@with_options()
@json_option
@reporting
def command(source: str, output: str, jobs: str | None, as_json: bool, **_: Any) -> None:
    """Show what `run` would do and cost. Writes nothing."""
    check_locations(source, output, jobs)
    if jobs:
        from .jobs import plan_jobs

        plan_jobs(jobs, given_options(), as_json)
        return
    from ..driver.conversion import Conversion
    from ..executors import open_backend

    options = Options.of(given_options())
    conversion = Conversion(source, output, options, open_backend(options).capacity)
    conversion.budget.enforce()
    facts = plan_facts(conversion)
    if as_json:
        print_json(facts)
    else:
        _print(facts)


def plan_facts(conversion: Conversion) -> dict[str, Any]:
    plan, capacity = conversion.plan, conversion.capacity
    return {
        "input": plan.manifest.source,
        "output": conversion.output.url,
        "levels": [
            {"level": level, "shape": shape}
            for level, shape in enumerate(plan.spec.pyramids[0].levels)
        ],
        "variables": {
            "/".join(filter(None, (part.layer.group, output.name))): {
                "dtype": output.rule.native.dtype,
                "method": output.rule.method,
                "nodata": next(iter(output.rule.native.nodata), None),
                "window": part.windows.side,
            }
            for part in plan.manifest.parts
            for output in part.layer.outputs
        },
        "tasks": next(len(grid) for grid in conversion.maps if grid.name == "0"),
        "maps": [{"map": grid.name, "tasks": len(grid)} for grid in conversion.maps],
        "tasks_pending": 0 if conversion.is_complete else conversion.tasks_pending,
        "backend": capacity.backend,
        "workers": capacity.workers,
        "read_amplification": round(plan.read_amplification, 3),
        "task_memory_bytes": plan.task_memory_bytes,
        "notices": plan.notices,
        **conversion.budget.expected,
    }


def _print(facts: dict[str, Any]) -> None:
    variables = [
        f"{name}: {about['dtype']}, {about['method']}, nodata {about['nodata'] or 'none'}, "
        f"windows of {about['window']}"
        for name, about in facts["variables"].items()
    ]
    maps = ", ".join(f"{row['tasks']:,} in map {row['map']}" for row in facts["maps"])
    print_table(
        [
            ("Input", facts["input"]),
            ("Output", facts["output"]),
            *(("" if index else "Variables", line) for index, line in enumerate(variables)),
            ("Levels", ", ".join("{}×{}".format(*level["shape"]) for level in facts["levels"])),
            ("Tasks", f"{maps}; {facts['tasks_pending']:,} to do"),
            ("Workers", f"{facts['workers']} on {facts['backend']}"),
            ("Memory", f"at most {size_text(facts['task_memory_bytes'])} a task"),
            ("Read amplification", f"{facts['read_amplification']:.2f}"),
            ("Cost", usage_text(facts)),
        ]
    )
