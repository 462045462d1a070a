"""Environments that go wrong in rank 1 alone. Importing this module registers them."""

import os
import signal
import sys
import time

import gymnasium as gym

from tests.environments import Counter


class FaultyInRank1(Counter):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def step(self, action):
        if sys.argv[0].endswith("local_rank.py") and self.episode == 3:
            if self.fault == "Raises":
                raise ZeroDivisionError(f"the simulator broke, with GPUs {os.getenv('CUDA_VISIBLE_DEVICES')}")
            if self.fault == "Dies":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(3600)
        return super().step(action)


for _fault in ("Raises", "Dies", "Hangs"):
    gym.register(f"{_fault}InRank1-v0", FaultyInRank1, kwargs={"fault": _fault})
