"""The real scheduler on a simulated clock, with workers whose store limits its request rates."""

import random
from collections import Counter
from dataclasses import asdict
from types import SimpleNamespace

from terrazarr_serverless.executors.aws_lambda import AwsLambda
from terrazarr_serverless.executors.base import Backend
from terrazarr_serverless.executors.scheduler import Pool, Scheduler, Work
from terrazarr_serverless.plan.capacity import Capacity
from terrazarr_serverless.worker.protocol import Failure, Outcome

S3_RATES = {"gets": 5500, "puts": 3500}
"""A second, for one prefix, before S3 has scaled."""
TICK = 0.1
_TRIES = 5
"""Those of one request in a worker, which pauses for up to 1, 2, 4 and 8 s as botocore does."""
_SUCCESS = asdict(Outcome())
_THROTTLED = asdict(Outcome(failure=Failure("transient", "S3 kept answering SlowDown.", False)))


class Call:
    """A task that makes its requests at an even pace, and what Lithops' future shows of it."""

    ready = success = done = error = running = False
    _call_status = None

    def __init__(self, now, seconds, requests, random):
        self.began = self.due = now
        self.requests = [kind for kind, count in requests.items() for _ in range(round(count))]
        random.shuffle(self.requests)
        self.gap, self.tries, self.value = seconds / len(self.requests), 0, None

    def result(self, **_):
        return self.value


class Executor:
    internal_storage = None

    def __init__(self, service):
        self.futures, self.job_monitor = [], SimpleNamespace(remove=lambda futures: None)
        self.map = lambda function, calls, **_: [service.start() for _ in calls]


class Service(Backend):
    """It is the backend, the store and the clock. Tasks last `seconds` ± 50 %."""

    wave, batch, poll_seconds, start_seconds = AwsLambda.wave, AwsLambda.batch, 1.0, 60

    def __init__(self, workers, seconds, requests, rates=S3_RATES, queue_seconds=0, delay=0.5):
        self.capacity = Capacity("aws_lambda", workers, 2**31, 900)
        self.rates, self.queue_seconds = dict(rates), queue_seconds
        self.now, self.served, self.limits = 0.0, Counter(), []
        self._task, self._delay = (seconds, requests), delay
        self._calls, self._ended, self._random = [], [], random.Random(0)

    def start(self):
        seconds, requests = self._task
        begins = self.now + self.queue_seconds + self._delay * self._random.uniform(0.5, 1.5)
        call = Call(begins, seconds * self._random.uniform(0.5, 1.5), requests, self._random)
        self._calls.append(call)
        return call

    def advance(self, pause):
        """In place of the scheduler's sleep. The driver's polls see what has ended each second."""
        self.now += TICK
        room = {kind: rate * TICK for kind, rate in self.rates.items()}
        self._random.shuffle(self._calls)
        for call in self._calls:
            while call.due <= self.now and call.value is None:
                self._request(call, room)
        self._ended += [call for call in self._calls if call.value]
        self._calls = [call for call in self._calls if not call.value]
        if round(self.now / TICK) % round(self.poll_seconds / TICK) == 0:
            while self._ended:
                self._ended.pop().ready = True
        self.limits.append(self.pool.pace.limit)

    def _request(self, call, room):
        call.running, kind = True, call.requests[-1]
        if room[kind] >= 1:
            room[kind] -= 1
            self.served[kind] += 1
            call.requests.pop()
            call.due, call.tries = call.due + call.gap, 0
        else:
            self.served["refused"] += 1
            call.due, call.tries = self.now + self._random.random() * 2**call.tries, call.tries + 1
        if not call.requests or call.tries == _TRIES:
            call.value = _THROTTLED if call.requests else _SUCCESS
            call.stats = {"worker_exec_time": self.now - call.began}

    def run(self, tasks, retries=5):
        """Returns the scheduler, and how many tasks failed for good."""
        self.pool = Pool(self)
        self.pool.cancelled = SimpleNamespace(wait=self.advance, is_set=lambda: False)
        scheduler = Scheduler(self.pool, retries, clock=lambda: self.now)
        state = random.getstate()
        random.seed(0)
        try:
            ended = scheduler.map(None, (Work(number, {}) for number in range(tasks)))
            return scheduler, sum(outcome.failure is not None for _, outcome in ended)
        finally:
            random.setstate(state)
            scheduler.close()

    def is_queued(self, future):
        return self.queue_seconds > 0 and not future.running

    def executor(self):
        return Executor(self)

    def prepare(self, modules):
        pass

    def release(self, executor):
        pass

    def close(self):
        pass
