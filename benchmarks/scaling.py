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

LONG_RUNS = {
    "dqn-cartpole": 200_000,
    "ppo-halfcheetah": 200_000,
    "sac-halfcheetah": 20_000,
    "ppo-tensor": 50_000_000,
}
"""Each is at least ten times as long as the case's measurement of speed."""


def long_run(name: str) -> None:
    case, seen = CASES[name], []
    command = [sys.executable, "-m", "tf2rl_ports", "train", *case.train]
    with contextlib.closing(readings(lambda folder: [*command, f"--out={folder}"], case.counter)) as stream:
        for reading in stream:
            seen += [reading] if reading.count >= case.warm_up else []
            if reading.count >= LONG_RUNS[name]:
                break
    tenth = max(len(seen) // 10, 2)
    for which, window in (("first", seen[:tenth]), ("last", seen[-tenth:])):
        print(
            f"{name}, {which} tenth: {rate_over(window):,.0f} steps/s, {window[-1].memory_bytes / 1e6:,.0f} MB"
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
    if not sys.argv[1:]:
        help_time()
        sampling()
    for name in sys.argv[1:] or LONG_RUNS:
        long_run(name)
