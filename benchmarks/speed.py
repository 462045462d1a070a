"""Agent steps per second beside other libraries, or beside an earlier commit. Run nothing else meanwhile.

Each library uses a GPU if it finds one. The peers are installed into benchmarks/.peer on first use.
"""

import argparse
import functools
import io
import statistics
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from pathlib import Path

import limits
from cases import CASES, Case
from measure import Result, measure
from variants import VARIANTS

from tf2rl_ports.parallel.resources import core_count

HERE = Path(__file__).resolve().parent
PEERS = {"sb3": "Stable-Baselines3", "sbx": "SBX", "rejax": "rejax"}
COLUMNS = (
    "Work",
    "Rival",
    "Ratio",
    "Ours, per second",
    "Share of the limit",
    "Rival's",
    "Memory",
    "Start-up",
)

Runner = Callable[[int], Result]
"""Measures one run, with that seed."""


def peer_python(given: str | None) -> str:
    python, ready = HERE / ".peer" / "bin" / "python", HERE / ".peer" / "has_rejax"
    if not given and not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", HERE / ".peer"], check=True)
        packages = [
            "stable-baselines3",
            "sbx-rl",
            "rejax",
            "gymnax<1",
            "gymnasium[atari,mujoco]",
            "opencv-python-headless",
        ]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        ready.touch()
    return given or str(python)


def of_checkout(root: Path, case: Case, seconds: float, *flags: str, variant: str = "") -> Runner:
    program = [str(HERE / "variants.py"), variant] if variant else ["-m", "tf2rl_ports"]
    command = ["env", f"PYTHONPATH={root}", sys.executable, "-P", *program, "train", *case.train]
    return lambda seed: measure(
        lambda folder: [*command, *flags, f"--seed={seed}", f"--out={folder}"],
        case.counter,
        case.warm_up,
        max(seconds, case.least_seconds),
    )


def of_peer(python: str, library: str, name: str, seconds: float) -> Runner:
    """With the best of several thread counts, and for a vector of environments also a process for each."""
    command, cores = [python, str(HERE / "peer.py"), library, name], core_count()
    counts = [cores] if library != "sb3" else sorted({1, min(4, cores), cores})
    variants = [[str(count)] for count in counts] + [[str(cores), "processes"]] * (name == "paac-nature")

    def run(variant: list[str]) -> Result:
        return measure(lambda folder: [*command, str(folder), *variant], "agent_steps", 400, seconds)

    first, best = max(((run(variant), variant) for variant in variants), key=lambda trial: trial[0].rate)
    return lambda seed: run(best) if seed else first


def unpack(commit: str, folder: str) -> Path:
    archive = subprocess.run(
        ["git", "-C", HERE.parent, "archive", commit], check=True, stdout=subprocess.PIPE
    )
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def race(case: Case, ours: Runner, rivals: dict[str, Runner], runs: int) -> None:
    """All take turns, so that a busy moment of the host spoils one pair. Prints a row for each rival."""
    results = [[runner(seed) for runner in (ours, *rivals.values())] for seed in range(runs)]
    mine, *others = map(list, zip(*results, strict=True))
    share = f"{_median(mine).rate / case.work.most_steps_per_second():.0%}" if case.work else ""
    if not rivals:
        _print_row(case.title, "", "", _rates(mine), share, "", "", "")
    for rival, theirs in zip(rivals, others, strict=True):
        ratio = statistics.median(one.rate / other.rate for one, other in zip(mine, theirs, strict=True))
        one, other = _median(mine), _median(theirs)
        memory = f"{one.peak_bytes / 1e9:.1f} / {other.peak_bytes / 1e9:.1f} GB"
        start_up = f"{one.start_up_seconds:.0f} / {other.start_up_seconds:.0f} s"
        _print_row(
            case.title, rival, f"**{ratio:.2f}x**", _rates(mine), share, _rates(theirs), memory, start_up
        )


def _median(results: list[Result]) -> Result:
    return Result(*map(statistics.median, zip(*results, strict=True)))


def _rates(results: list[Result]) -> str:
    return "; ".join(f"{result.rate:,.0f}" for result in results)


def _print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of {', '.join(CASES)}")
    parser.add_argument("--against", metavar="COMMIT", help="also race this commit of the project")
    parser.add_argument("--variant", action="append", default=[], choices=VARIANTS, help="also race this")
    parser.add_argument("--no_peers", action="store_true", help="leave the other libraries out")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=4.0, help="the least length of each measurement")
    parser.add_argument("--peer_python", help="an interpreter that already has the peers and ale-py")
    parser.add_argument("-p", action="append", default=[], metavar="BINDING", help="for this checkout's runs")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    cases = {name: CASES[name] for name in args.cases} or {name: c for name, c in CASES.items() if c.work}

    games = sorted({case.work.game for case in cases.values() if case.work and case.work.game})
    emulated = "".join(f"; {game}, {limits.emulator_rate(game):,.0f} steps/s a core" for game in games)
    print(
        f"The limits of {core_count()} cores: {limits.operations_per_second() / 1e9:.0f} GFLOP/s{emulated}.\n"
    )
    _print_row(*COLUMNS)
    _print_row(*["---"] * len(COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        earlier = args.against and unpack(args.against, scratch)
        for name, case in cases.items():
            peer = functools.partial(of_peer, name=name, seconds=max(args.seconds, case.least_seconds))
            rivals = {args.against: of_checkout(earlier, case, args.seconds)} if earlier else {}
            for variant in args.variant:
                rivals[variant] = of_checkout(HERE.parent, case, args.seconds, variant=variant)
            for library in () if args.no_peers else case.peers:
                rivals[PEERS[library]] = peer(peer_python(args.peer_python), library)
            ours = of_checkout(HERE.parent, case, args.seconds, *(f"-p={each}" for each in args.p))
            race(case, ours, rivals, args.runs)


if __name__ == "__main__":
    main()
