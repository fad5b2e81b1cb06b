"""How many calls may be in flight: half as many after throttling, and then more again."""

from __future__ import annotations

import logging
import threading

log = logging.getLogger(__name__)

CROWD = 16
"""So many calls in flight can be the cause of throttling."""
_GROWTH_PER_SUCCESS = 1 / 8
"""So the limit grows by an eighth in a round of calls, and is doubled in six rounds."""


class Pace:
    """Shared by the jobs of a pool, as they share the store and the function's concurrency."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.in_flight = 0
        self.halvings = 0
        """A call notes this when it is sent."""
        self._limit = float(most)
        self._lock = threading.Lock()

    @property
    def limit(self) -> int:
        return int(self._limit)

    def take(self) -> bool:
        """Make room for one more call, if there is any."""
        with self._lock:
            has_room = self.in_flight < self.limit
            self.in_flight += has_room
            return has_room

    def give_back(self, calls: int) -> None:
        with self._lock:
            self.in_flight -= calls

    def succeeded(self, halvings: int) -> None:
        with self._lock:
            if halvings == self.halvings:
                self._limit = min(self._limit + _GROWTH_PER_SUCCESS, self.most)

    def throttled(self, halvings: int, crowd: int) -> bool:
        """Halve the `crowd` that a call was sent in, unless that was done since it was sent.

        Returns whether it did. A stage's last few calls say nothing of how many the store bears.
        """
        with self._lock:
            if halvings != self.halvings or crowd < CROWD < self._limit:
                return False
            self.halvings += 1
            self._limit = max(min(self._limit, crowd) / 2, 1)
        log.debug(f"Calls are throttled, so at most {self.limit} now run at once.")
        return True
