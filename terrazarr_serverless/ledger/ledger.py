"""Reads and writes `_terrazarr/` in an output."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..errors import Corrupt, Denied, Replaced
from ..model import jsonio
from ..model.keys import HOME, MANIFEST, ROOT, STATISTICS, Written, join
from ..storage import Storage
from ..storage.local import TEMPORARY
from .manifest import Manifest

POINTS = f"{HOME}/points"
STAGED = "source"
"""The folder of scratch space that holds a source which was in the driver's memory."""

_DISCARDED = f"{HOME}/discarded"
_WORKING = (f"{HOME}/parcels", f"{HOME}/scratch", f"{HOME}/failures", TEMPORARY)
_LISTED_PER_PART = 4000


def read_manifest(storage: Storage) -> Manifest | None:
    data = storage.read_if_present(MANIFEST)
    return None if data is None else Manifest.parse(data, storage.url_of(MANIFEST))


class Ledger:
    """One run's entries. Nothing in it is ever rewritten with other content, but a failure."""

    def __init__(self, storage: Storage, run: str) -> None:
        self.storage, self.run = storage, run

    def _key(self, kind: str, *parts: object) -> str:
        return join(HOME, kind, self.run, *parts)

    def parcel_key(self, map_name: str, task: int) -> str:
        return self._key("parcels", map_name, f"{task:09d}")

    def scratch_key(self, *parts: object) -> str:
        return self._key("scratch", *parts)

    def record_key(self, map_name: str, task: int, digest: int) -> str:
        return self._key("records", map_name, f"{task:09d}-{digest:016x}")

    def begin(self, manifest: Manifest) -> bool:
        """Put the manifest, unless another run got there first."""
        return self.storage.create(MANIFEST, jsonio.dumps(manifest))

    def require_current(self) -> None:
        head = jsonio.dumps({"run": self.run})[:-1]
        if self.storage.read_if_present(MANIFEST, 0, len(head)) != head:
            raise self.replaced()

    def replaced(self) -> Replaced:
        return Replaced(
            f"{self.storage.url} was removed or taken over by another run: let one run at a time "
            "write to an output."
        )

    def is_complete(self) -> bool:
        return self.storage.stat(ROOT) is not None and not self.is_discarded()

    def has_lost_root(self) -> bool:
        """Whether a commit has ended, sweep and all, and the root has gone since."""
        was_committed = self.storage.stat(join(STATISTICS, ROOT)) and not self.is_discarded()
        if not was_committed or self.storage.stat(ROOT):
            return False
        return next(self.storage.scan(self._key("parcels")), None) is None

    def has_record(self, map_name: str, task: int, digest: int) -> bool:
        # Under a policy that allows listing only some prefixes, S3 may deny an absent key.
        with contextlib.suppress(Denied):
            return self.storage.stat(self.record_key(map_name, task, digest)) is not None
        return False

    def write_record(
        self, map_name: str, task: int, digest: int, objects: Sequence[Written], usage: Any
    ) -> None:
        record = {"objects": sorted(objects), "usage": usage}
        self.storage.write(self.record_key(map_name, task, digest), jsonio.dumps(record))

    def read_record(self, map_name: str, task: int, digest: int) -> dict[str, Any]:
        key = self.record_key(map_name, task, digest)
        try:
            record = json.loads(self.storage.read(key))
            return {**record, "objects": [Written(*item) for item in record["objects"]]}
        except (ValueError, KeyError, TypeError) as error:
            raise Corrupt(
                f"{self.storage.url_of(key)} is damaged: convert again with --overwrite."
            ) from error

    def records(self, map_name: str, task_numbers: int) -> Iterator[tuple[int, int]]:
        """Stream the task and digest of each record of a map, from a listing alone."""
        folder = self._key("records", map_name)
        step = max(_LISTED_PER_PART, task_numbers // 64)
        splits = [f"{folder}/{task:09d}" for task in range(step, task_numbers, step)]
        for entry in self.storage.scan(folder, splits):
            task, _, digest = entry.key.rpartition("/")[2].partition("-")
            if task.isdigit() and len(digest) == 16:
                yield int(task), int(digest, 16)

    def write_failure(self, map_name: str, task: int, message: str) -> None:
        failure = {"map": map_name, "task": task, "message": message}
        self.storage.write(self._key("failures", f"{map_name}-{task:09d}"), jsonio.dumps(failure))

    def failures(self) -> list[dict[str, Any]]:
        keys = sorted(entry.key for entry in self.storage.scan(self._key("failures")))
        texts = self.storage.each(self.storage.read_if_present, keys)
        return [json.loads(text) for text in texts if text]

    def clear_failures(self) -> None:
        self.storage.clear(self._key("failures"))

    def sweep(self) -> None:
        """Remove what only an unfinished run needs."""
        self.storage.each(self.storage.clear, _WORKING)

    def is_discarded(self) -> bool:
        return self.storage.stat(f"{_DISCARDED}-{self.run}") is not None

    def discard(self, manifest: Manifest) -> None:
        """Delete the run. Wherever this is cut short, no reader or resume trusts what is left."""
        storage, mark = self.storage, f"{_DISCARDED}-{self.run}"
        storage.write(mark, b"")
        storage.delete([ROOT])
        storage.delete(join(group, ROOT) for group in manifest.groups)
        for folder in (f"{HOME}/records", STATISTICS, POINTS, *manifest.folders):
            storage.clear(folder)
        self.sweep()
        storage.delete([mark])
        storage.delete([MANIFEST])
