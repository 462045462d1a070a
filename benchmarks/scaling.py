"""Whether anything grows: rate and memory over a long run, sampling time with the replay's size, and `--help`."""

import contextlib
import statistics
import subprocess
import sys
import time
import timeit

import numpy as np
from cases import CASES
from measure import rate_over, readings

from tf2rl_ports.rl.replay import Layout, Replay

LONG_RUN_STEPS = 200_000


def long_run() -> None:
    """Twenty times the length of dqn/cartpole."""
    case, seen = CASES["dqn-cartpole"], []
    command = [sys.executable, "-m", "tf2rl_ports", "train", *case.train]
    with contextlib.closing(readings(lambda folder: [*command, f"--out={folder}"], case.counter)) as stream:
        for reading in stream:
            seen += [reading] if reading.count >= case.warm_up else []
            if reading.count >= LONG_RUN_STEPS:
                break
    third = max(len(seen) // 3, 2)
    for name, window in (("first", seen[:third]), ("last", seen[-third:])):
        print(
            f"dqn/cartpole, {name} third: {rate_over(window):,.0f} steps/s, {window[-1].memory_bytes / 1e6:,.0f} MB"
        )


def sampling_seconds(layout: Layout, capacity: int) -> float:
    replay, rng = Replay(capacity, layout, gamma=0.99), np.random.default_rng(0)
    observation = np.ones(layout.observation_shape, layout.observation_dtype)
    for step in range(capacity):
        if step % 200 == 0:
            replay.begin_episode(observation)
        replay.add(0, 0.0, observation, False)
    return min(timeit.repeat(lambda: replay.sample(32, rng), number=300, repeat=5)) / 300


def sampling() -> None:
    for name, layout in (("Atari", Layout((84, 84, 4), np.uint8, 4)), ("CartPole", Layout((4,), np.float32))):
        small, large = (sampling_seconds(layout, capacity) for capacity in (100_000, 1_000_000))
        print(f"{name} batch of 32: {small * 1e6:.0f} us from 100,000, {large * 1e6:.0f} us from 1,000,000")


def help_time() -> None:
    times = []
    for _ in range(5):
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "tf2rl_ports", "--help"], check=True, capture_output=True)
        times.append(time.monotonic() - start)
    print(f"--help: {statistics.median(times):.2f} s")


if __name__ == "__main__":
    help_time()
    sampling()
    long_run()
