"""A budget of processor time, which other work on the machine does not use up."""

import time


class Allowance:
    """A callback that stops a run after `seconds`. Threads add up, so run with one."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.began = seconds, time.process_time()

    def used(self) -> float:
        return time.process_time() - self.began

    def __call__(self, record: object) -> bool:
        return self.used() >= self.seconds
