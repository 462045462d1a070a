"""Steps per second beside Stable-Baselines3 and the TF1 originals. Run it when nothing else is running.

Each library uses a GPU if it finds one. The peer is installed into benchmarks/.peer on first use.
"""

import argparse
import functools
import statistics
import subprocess
import sys
from pathlib import Path

from cases import CASES, Case
from measure import Result, measure

from tf2rl_ports.parallel.processes import core_count

HERE = Path(__file__).parent


def peer_python(given: str | None) -> str:
    python, ready = HERE / ".peer" / "bin" / "python", HERE / ".peer" / "ready"
    if not given and not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", HERE / ".peer"], check=True)
        packages = ["stable-baselines3", "ale-py", "opencv-python-headless"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.touch()
    return given or str(python)


@functools.cache
def ours(train: tuple[str, ...], counter: str, warm_up: int, seconds: float, run: int) -> Result:
    """Cached, since one configuration stands in both tables."""
    command = [sys.executable, "-m", "tf2rl_ports", "train", *train, f"--seed={run}"]
    return measure(lambda folder: [*command, f"--out={folder}"], counter, warm_up, seconds)


def peer(python: str, name: str, variant: tuple[str, ...], seconds: float) -> Result:
    command = [python, str(HERE / "peer.py"), name]
    return measure(lambda folder: [*command, str(folder), *variant], "agent_steps", 400, seconds)


def peer_variants(name: str) -> list[tuple[str, ...]]:
    """Thread counts, and for a vector of environments also one process for each."""
    cores = core_count()
    variants: list[tuple[str, ...]] = [(str(threads),) for threads in sorted({1, min(4, cores), cores})]
    return [*variants, (str(cores), "processes")] if name == "paac-nature" else variants


def medians(results: list[Result]) -> Result:
    return Result(*map(statistics.median, zip(*results, strict=True)))


def describe(results: list[Result]) -> str:
    median, rates = medians(results), ", ".join(f"{result.rate:,.1f}" for result in results)
    return (
        f"{median.rate:,.1f} ({rates}) | {median.peak_bytes / 1e9:.1f} GB | {median.start_up_seconds:.0f} s"
    )


def compare_with_peer(name: str, case: Case, args: argparse.Namespace) -> float:
    """Prints one row. Returns the peer's rate here over its recorded one."""
    python = peer_python(args.peer_python)
    trials = {variant: peer(python, name, variant, args.seconds) for variant in peer_variants(name)}
    best = max(trials, key=lambda variant: trials[variant].rate)
    mine, theirs = [], []
    for run in range(args.runs):
        theirs.append(peer(python, name, best, args.seconds) if run else trials[best])
        mine.append(ours(case.train, case.counter, case.warm_up, args.seconds, run))
    ratio = statistics.median(one.rate / other.rate for one, other in zip(mine, theirs, strict=True))
    print(
        f"| {case.title} | **{ratio:.2f}x** | {describe(mine)} | {describe(theirs)} | {', '.join(best)} |",
        flush=True,
    )
    return medians(theirs).rate / case.recorded


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0, help="the least length of each measurement")
    parser.add_argument("--peer_python", help="an interpreter that already has stable-baselines3 and ale-py")
    parser.add_argument("--scale", type=float, help="this machine's speed, if no peer case is run to find it")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    cases = {name: CASES[name] for name in args.cases or CASES}

    print(
        "| Same work | Ratio | Ours, steps/s | Memory | Start-up | Peer, steps/s | Memory | Start-up | Threads |"
    )
    print("|---" * 9 + "|", flush=True)
    speeds = [compare_with_peer(name, case, args) for name, case in cases.items() if case.against_peer]
    scale = args.scale or (statistics.geometric_mean(speeds) if speeds else 1.0)
    print(f"\nThe originals' recorded rates are multiplied by {scale:.2f}, the speed of this machine.\n")
    print(
        "| Preset | Ratio | Ours, steps/s | Memory | Start-up | Original, as recorded |\n" + "|---" * 6 + "|"
    )
    for case in cases.values():
        if not case.against_peer:
            mine = [
                ours(case.train, case.counter, case.warm_up, args.seconds, run) for run in range(args.runs)
            ]
            ratio = medians(mine).rate / (scale * case.recorded)
            print(f"| {case.title} | **{ratio:.2f}x** | {describe(mine)} | {case.recorded:g} |", flush=True)


if __name__ == "__main__":
    main()
