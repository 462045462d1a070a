"""Published curves and scores, and the reasons why one may not be comparable with a run."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from tf2rl_ports.report.groups import split_by
from tf2rl_ports.report.measures import EVAL, TRAIN
from tf2rl_ports.report.originals import INDEX, reference_rows
from tf2rl_ports.report.protocol import Protocol, without_version
from tf2rl_ports.report.stats import Floats

ALGORITHMS, CAVEATS, STEP_LIMITS = INDEX["algorithms"], INDEX["caveats"], INDEX["step_limits"]
MEASURES = {"train": TRAIN, "eval": EVAL}
UNLIKE_STATISTICS = {"eval-best": "the best of many evaluations", "unstated": "kind of return not stated"}
STARTS = {"noop": "no-op starts without sticky actions", "sticky": "sticky actions without no-op starts"}


@dataclass(frozen=True, eq=False)
class Published:
    """A curve, or a final score as a curve of one point. Unknown frames and deviations are NaN."""

    algorithm: str
    env: str
    conditions: str
    source: str
    frames: Floats
    mean: Floats
    std: Floats

    @property
    def measure(self) -> str | None:
        return MEASURES.get(self.conditions.split("; ")[1])

    @property
    def label(self) -> str:
        project = self.source.split()[0].split("@")[0].split("/")[-1]
        notes = [note for note in self.conditions.split("; ")[2:] if note not in CAVEATS]
        return f"{self.algorithm} ({', '.join([project, *notes])})"

    @property
    def caveats(self) -> list[str]:
        return [CAVEATS[note] for note in self.conditions.split("; ") if note in CAVEATS]

    def obstacles(self, protocol: Protocol) -> list[str]:
        """What sets it apart from a run on `protocol`. Empty means like with like."""
        starts, statistic = self.conditions.split("; ")[:2]
        reasons = [f"these runs have {alteration}" for alteration in protocol.alterations]
        if starts != protocol.starts:
            reasons.append(STARTS.get(starts, "starts taken from human play"))
        if not protocol.is_atari and (limit := STEP_LIMITS.get(self.env, 1000)) != protocol.step_limit:
            reasons.append(f"{limit:,}-step limit")
        if statistic in UNLIKE_STATISTICS:
            reasons.append(UNLIKE_STATISTICS[statistic])
        return reasons


def published_curves(port: str, protocol: Protocol) -> list[Published]:
    rows = _about(port, protocol, reference_rows("published_by_origins.csv") + reference_rows("curves.csv"))
    curves = split_by(rows, lambda row: (row["algorithm"], row["env"], row["protocol"], row["source"]))
    return [_published(port, points, "mean") for points in curves]


def published_scores(port: str, protocol: Protocol) -> list[Published]:
    return [_published(port, [row], "score") for row in _about(port, protocol, reference_rows("scores.csv"))]


def random_and_human(protocol: Protocol) -> tuple[float, float] | None:
    """The two ends of the human-normalised scale, where the game has them and was played whole and unchanged."""
    if protocol.alterations:
        return None
    scores = {
        row["algorithm"]: float(row["score"])
        for row in reference_rows("scores.csv")
        if row["env"] == protocol.name and row["protocol"].startswith("noop;")
    }
    return (scores["random"], scores["human"]) if protocol.is_atari and "human" in scores else None


def _about(port: str, protocol: Protocol, rows: Iterable[dict[str, str]]) -> list[dict[str, str]]:
    name = without_version(protocol.name)
    return [
        row
        for row in rows
        if row["algorithm"] in ALGORITHMS.get(port, ())
        and without_version(row["env"]) == name
        and row["protocol"].startswith("default;") != protocol.is_atari
    ]


def _published(port: str, rows: list[dict[str, str]], value: str) -> Published:
    first = rows[0]
    frames, mean, std = (
        np.array([float(row.get(key) or "nan") for row in rows]) for key in ("env_frames", value, "std")
    )
    algorithm = ALGORITHMS[port][first["algorithm"]]
    return Published(algorithm, first["env"], first["protocol"], first["source"], frames, mean, std)
