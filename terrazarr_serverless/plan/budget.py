"""What a run is expected to cost, and what it did cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from ..errors import Refused
from ..options import Options
from ..storage import Location
from .capacity import Capacity
from .estimate import estimate
from .planner import Plan
from .prices import load_prices
from .stages import Stage

_LITHOPS_GETS, _LITHOPS_PUTS = 4, 2
"""For each call: the bucket's head twice, the function and the status; two statuses."""
_LIVE_JOBS, _LIST_SECONDS = 50, 0.04
"""About the most Lithops jobs that the scheduler has under way, and the time to list one."""
_DRIVER_GETS, _DRIVER_LISTS = 14, 6
"""To describe a source, to look at the output and to commit."""
_COMMIT_PUTS_PER_ARRAY = 2
_GB = 2**30


class Budget:
    """`share` is the part of the plan's tasks that is still to do."""

    def __init__(
        self,
        plan: Plan,
        maps: Sequence[Stage],
        output: Location,
        capacity: Capacity,
        options: Options,
        share: float,
    ) -> None:
        self._plan, self._maps, self._share = plan, maps, share
        self._output, self._capacity, self._most = output, capacity, options.max_cost
        self._source = plan.spec.read[0].layout.location or output
        self.prices = load_prices(options.prices)

    def enforce(self) -> None:
        if self._most is not None and (cost := self.expected["cost_usd"]) > self._most:
            raise Refused(
                f"The plan would cost about ${cost:.4g}, more than --max-cost {self._most:g}: "
                "raise it, or convert a part with --bbox."
            )

    @cached_property
    def expected(self) -> dict[str, Any]:
        whole = estimate(self._plan, self._maps, self._capacity)
        rest = {name: amount * self._share for name, amount in whole.items()}
        spec = self._plan.spec
        arrays: float = sum(len(p.levels) * (3 + len(p.group.carried)) for p in spec.pyramids)
        arrays += sum((7 + len(layer.levels) / 2) * len(layer.outputs) for layer in spec.layers)
        counts = {
            "gets": _DRIVER_GETS + rest["source_gets"] + rest["gets"],
            "puts": rest["puts"] + (_COMMIT_PUTS_PER_ARRAY * arrays if self._share else 0),
            "lists": _DRIVER_LISTS
            + sum(each.stored_objects for each in self._plan.occupancies) / 1000,
            "bytes_read": rest["source_bytes"],
            "bytes_written": rest["output_bytes"],
        }
        return self.spent(counts, rest["tasks"], rest["seconds"])

    def spent(self, counts: Mapping[str, float], calls: float, seconds: float) -> dict[str, Any]:
        """Requests, worker time and dollars. Lithops' own requests are reckoned, not counted."""
        capacity, prices = self._capacity, self.prices
        requests = Counter({name: round(counts[name]) for name in ("gets", "puts", "lists")})
        if capacity.remote:
            requests.update(gets=round(_LITHOPS_GETS * calls), puts=round(_LITHOPS_PUTS * calls))
            requests.update(lists=round(_polls(capacity, calls, seconds)))
        gb_seconds = seconds * capacity.memory_bytes / _GB if capacity.remote else 0.0
        compute = 0.0
        if capacity.backend == "aws_lambda":
            compute = gb_seconds * getattr(prices, f"lambda_gb_second_{capacity.architecture}")
            compute += calls * prices.lambda_per_million_requests / 1e6
        elif capacity.remote:
            compute = gb_seconds * prices.container_gb_hour / 3600
            compute += seconds * capacity.cpus * prices.container_vcpu_hour / 3600
        billed = "s3" in (self._source.scheme, self._output.scheme)
        storage = sum(n * getattr(prices, f"s3_per_1000_{name}") for name, n in requests.items())
        transfer = counts["bytes_read"] * self._transfer_prices[0] / _GB
        transfer += counts["bytes_written"] * self._transfer_prices[1] / _GB
        dollars = {"compute": compute, "requests": billed * storage / 1000, "transfer": transfer}
        return {
            "requests": dict(requests),
            "invocations": round(calls),
            "task_seconds": round(seconds, 3),
            "gb_seconds": round(gb_seconds, 3),
            "cost_usd": round(sum(dollars.values()), 8),
            "cost_parts_usd": {name: round(amount, 8) for name, amount in dollars.items()},
            "prices_date": prices.date,
        }

    @cached_property
    def _transfer_prices(self) -> tuple[float, float]:
        """Dollars for a GB that is read from the source, and for one written to the output."""
        if not self._capacity.remote:
            # This machine is taken to be outside AWS, where only downloads cost.
            is_aws = self._source.scheme == "s3" and "endpoint_url" not in self._source.options
            return is_aws * self.prices.transfer_to_internet_gb, 0.0
        regions = [side.open().region() for side in (self._source, self._output)]
        home = self._capacity.region or regions[1]
        read, written = (
            self.prices.transfer_between_regions_gb * (region not in (None, home))
            for region in regions
        )
        return read, written


def _polls(capacity: Capacity, calls: float, seconds: float) -> float:
    """Lithops lists its live jobs in turn, and pauses. Calls that start together are one job."""
    jobs = min(capacity.workers, _LIVE_JOBS) if calls > capacity.workers else 1
    elapsed = seconds / max(min(capacity.workers, calls), 1)
    return jobs * elapsed / (capacity.poll_seconds + jobs * _LIST_SECONDS)
