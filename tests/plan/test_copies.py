"""A call that copies from a base is bounded by its objects and by its bytes."""

import pytest

from terrazarr_serverless.model.keys import Written
from terrazarr_serverless.plan.capacity import Capacity
from terrazarr_serverless.plan.copies import calls_of

LAMBDA = Capacity("aws_lambda", 1000, 2**31, 900)


def lengths(sizes, capacity=LAMBDA):
    objects = [Written(str(number), size, 0) for number, size in enumerate(sizes)]
    calls = list(calls_of(objects, capacity))
    assert [key for keys in calls for key in keys] == [item.key for item in objects]
    return [len(keys) for keys in calls]


@pytest.mark.parametrize(
    ("count", "size", "most"), [(20_000, 1, 4799), (500, 2**26, 87), (9, 2**31, 2)]
)
def test_many_objects_and_large_ones_both_fill_a_call(count, size, most):
    assert lengths([size] * count) == [most] * (count // most) + [count % most]


def test_an_object_too_large_for_any_call_goes_alone():
    brief = Capacity("aws_lambda", 1000, 2**31, 60)
    assert lengths([2**32, 1, 1, 2**32, 1], brief) == [1, 2, 1, 1]
    assert lengths([]) == []


def test_a_container_copies_more_and_a_short_time_limit_less():
    workers = Capacity("aws_lambda", 1, 2**31, 30), LAMBDA, Capacity("aws_batch", 1, 2**31, 1800)
    assert [lengths([2**28] * 500, each)[0] for each in workers] == [2, 22, 133]
