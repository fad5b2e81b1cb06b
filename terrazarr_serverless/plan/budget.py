"""What a run is expected to cost, and what it did cost."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..errors import Refused
from ..options import Options
from ..storage import Location
from .capacity import Capacity
from .estimate import estimate, estimate_copies
from .planner import Plan
from .prices import load_prices
from .stages import Stage

_LITHOPS_REQUESTS = {"gets": 4, "puts": 2, "lists": 1}
"""For each remote call: the bucket's head twice, the function and the status; two statuses; and
a flat allowance for the driver's polling."""
_DRIVER_GETS, _DRIVER_LISTS = 28, 8
"""To describe a source, to look at the output and to commit."""
_DOCUMENTS_PER_ARRAY, _UPDATED_PER_LAYER = 2, 8
_FARGATE_LEAST_SECONDS = 60
_GB = 2**30


class Budget:
    """`pending` has a flag for each task that is still to do.

    `replaces` says that the output may hold shards, and `base` is an edition to copy first.
    """

    def __init__(
        self,
        plan: Plan,
        pending: Mapping[Stage, np.ndarray],
        output: Location,
        capacity: Capacity,
        options: Options,
        *,
        replaces: bool = False,
        base: Location | None = None,
    ) -> None:
        self._plan, self._pending, self._replaces, self._base = plan, pending, replaces, base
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
        plan, spec = self._plan, self._plan.spec
        counts: Any = estimate(plan, self._pending, self._capacity, self._replaces)
        if self._base:
            counts.update(self._copies)
        if counts["tasks"]:
            arrays: float = sum(len(p.levels) * (3 + len(p.group.carried)) for p in spec.pyramids)
            arrays += sum((7 + len(layer.levels) / 2) * len(layer.outputs) for layer in spec.layers)
            documents = _DOCUMENTS_PER_ARRAY * arrays
            # An update reads each, and writes those that differ: mostly the statistics.
            counts["gets"] += documents * self._replaces
            is_update = self._replaces and not self._base
            counts["puts"] += _UPDATED_PER_LAYER * len(spec.layers) if is_update else documents
        listed = sum(each.stored_objects for each in plan.occupancies)
        if self._replaces:
            # The ledger is listed for the plan, once the turn is ours, and twice to copy a base.
            listings = 4 if self._base else 2
            listed += listings * sum(map(len, plan.stages))
            counts["lists"] += listings * len(plan.stages)
        counts.update(gets=_DRIVER_GETS, lists=_DRIVER_LISTS + listed / 1000)
        return self.spent(counts, counts["tasks"], counts["seconds"])

    def spent(self, counts: Mapping[str, float], calls: float, seconds: float) -> dict[str, Any]:
        """Requests, worker time and dollars, of so many calls whose tasks took `seconds`."""
        capacity, prices = self._capacity, self.prices
        requests = Counter({name: round(counts[name]) for name in ("gets", "puts", "lists")})
        # The trial before the first task is a call too.
        started = calls + 1 if calls and capacity.remote else 0
        requests.update({name: round(n * started) for name, n in _LITHOPS_REQUESTS.items()})
        billed = self._billed_seconds(started, seconds)
        storage = sum(n * getattr(prices, f"s3_per_1000_{name}") for name, n in requests.items())
        dollars = {
            "compute": self._compute(started, billed),
            "requests": ("s3" in (self._source.scheme, self._output.scheme)) * storage / 1000,
            "transfer": self._transfer(counts, started),
        }
        return {
            "requests": dict(requests),
            "invocations": round(calls),
            "task_seconds": round(seconds, 3),
            "gb_seconds": round(billed * capacity.memory_bytes / _GB, 3),
            "cost_usd": round(sum(dollars.values()), 8),
            "cost_parts_usd": {name: round(amount, 8) for name, amount in dollars.items()},
            "prices_date": prices.date,
        }

    def _billed_seconds(self, calls: float, seconds: float) -> float:
        """The tasks' own, and the start of each sandbox or container."""
        capacity, prices = self._capacity, self.prices
        if not capacity.remote:
            return 0.0
        if not capacity.starts_containers:
            # The trial's sandbox takes a task afterwards.
            sandboxes = min(max(calls - 1, 0), capacity.workers)
            return seconds + sandboxes * prices.lambda_init_seconds
        least = _FARGATE_LEAST_SECONDS * (capacity.backend == "aws_batch")
        return max(seconds + calls * prices.container_start_seconds, calls * least)

    def _compute(self, calls: float, billed: float) -> float:
        capacity, prices = self._capacity, self.prices
        memory = capacity.memory_bytes / _GB
        if capacity.backend == "aws_lambda":
            second = memory * getattr(prices, f"lambda_gb_second_{capacity.architecture}")
            return billed * second + calls * prices.lambda_per_million_requests / 1e6
        hour = memory * prices.container_gb_hour + capacity.cpus * prices.container_vcpu_hour
        hour += prices.public_address_hour * (capacity.network == "public")
        return billed * hour / 3600

    def _transfer(self, counts: Mapping[str, float], calls: float) -> float:
        prices, network = self.prices, self._capacity.network
        read, written = counts["bytes_read"] / _GB, counts["bytes_written"] / _GB
        if not self._capacity.remote:
            # This machine is taken to be outside AWS, where only downloads cost.
            is_aws = self._source.scheme == "s3" and "endpoint_url" not in self._source.options
            dollars = read * is_aws * prices.transfer_to_internet_gb
        else:
            far_read, far_written = (
                amount * (region not in (None, self._capacity.region or self._regions[1]))
                for amount, region in zip((read, written), self._regions, strict=True)
            )
            dollars = (far_read + far_written) * prices.transfer_between_regions_gb
            if network == "nat":
                dollars += (read + written + calls * prices.container_image_gb) * prices.nat_gb
            elif network == "s3_endpoint":
                # It reaches only the S3 of its own region, which also holds the image.
                outside = far_read if self._source.scheme == "s3" else read
                dollars += (outside + far_written) * prices.nat_gb
        if self._base and self._base.open().region() != self._regions[1]:
            dollars += self._copies["bytes"] / _GB * prices.transfer_between_regions_gb
        return dollars

    @cached_property
    def _copies(self) -> dict[str, float]:
        return estimate_copies(self._plan, self._capacity)

    @cached_property
    def _regions(self) -> list[str | None]:
        """Those of the source and the output."""
        return [side.open().region() for side in (self._source, self._output)]
