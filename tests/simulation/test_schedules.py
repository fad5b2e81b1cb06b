from collections import Counter

import pytest

from terrazarr_serverless.driver import conversion
from terrazarr_serverless.ledger.ledger import Ledger
from terrazarr_serverless.storage.local import LocalStorage
from tests.simulation.schedules import world


def test_no_schedule_of_faults_leaves_a_wrong_store(tmp_path):
    with world(tmp_path) as made:
        happened = sum(map(made.play, range(300)), Counter())

    kinds = ("kill", "pause", "duplicate", "lost reply", "lost write")
    ends = ("finished", "Killed", "Refused", "RunFailed")
    assert min(happened[kind] for kind in (*kinds, *(f"driver {end}" for end in ends))) >= 20


@pytest.mark.parametrize("guard", ["turns", "withdrawal"])
def test_the_schedules_notice_a_missing_guard(tmp_path, monkeypatch, guard):
    if guard == "turns":
        monkeypatch.setattr(Ledger, "is_current", lambda self: True)
        monkeypatch.setattr(LocalStorage, "fences", lambda self: [])
    else:
        monkeypatch.setattr(conversion, "withdraw", lambda *_: None)

    with world(tmp_path) as made, pytest.raises(AssertionError):
        for seed in range(300):
            made.play(seed)
