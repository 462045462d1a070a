"""Labels, tests between arms, and the tables for a paper."""

import csv
import math

import pytest

from tests.report.folders import read_csv, steady, write_run
from tf2rl_ports import Report
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.report import stats
from tf2rl_ports.report.tables import csv_tables

ARMS = {1: [1, 2, 3, 4], 2: [11, 12, 13, 14], 3: [2, 3, 4, 5]}


@pytest.fixture
def arms(tmp_path):
    for n_step, scores in ARMS.items():
        for seed, score in enumerate(scores):
            write_run(
                tmp_path / f"n{n_step}" / str(seed), steady(score), seed=seed, settings={"n_step": n_step}
            )
    return tmp_path


def test_every_pair_is_tested_and_the_p_values_allow_for_that(arms):
    found = Report(arms).contrasts
    assert [(one.group.label[-2], one.baseline.label[-2], one.difference) for one in found] == [
        *(("2", "1", 10), ("3", "1", 1), ("3", "2", -9))
    ]
    # Of the 70 ways to deal 8 seeds, the one observed and its mirror image part them fully.
    assert (found[0].p_value, found[0].adjusted_p) == pytest.approx((2 / 70, 6 / 70))
    assert [one.chance_higher for one in found] == [1, 11.5 / 16, 0]
    assert [one.interval for one in found[:2]] == [(7, 13), (-2, 4)]


def test_below_five_seeds_a_range_is_given_and_called_so(arms):
    report = Report(arms)
    assert "| Range |" in report.markdown() and "interval" not in report.markdown() + report.latex() + str(
        report
    )
    assert "| 4 | 12.50 | 11.00 to 14.00 |" in report.markdown()
    for n_step, score in ((1, 5), (2, 15)):
        write_run(arms / f"n{n_step}" / "4", steady(score), seed=4, settings={"n_step": n_step})
    report = Report(arms)
    low, high = report.contrasts[0].interval
    assert 8 < low < 9 < 11 < high < 12
    kinds = [
        row["interval"]
        for row in csv.DictReader(csv_tables(report.comparisons, [])["scores"].csv().split("\n"))
    ]
    assert kinds == ["95% interval", "95% interval", "range"]


@pytest.mark.parametrize(
    ("label", "in_csv", "in_markdown", "in_latex"),
    [
        ("=1+1", "'=1+1", "=1+1", "=1+1"),
        ("@a ~~b~~ R&amp;D", "'@a ~~b~~ R&amp;D", r"@a \~\~b\~\~ R\&amp;D", r"R\&amp;D"),
        ("--fast", "'--fast", "--fast", "-{}-fast"),
        ("[red]ε≤é", "[red]ε≤é", r"\[red]ε≤é", r"{[}red{]}\ensuremath{\varepsilon}\ensuremath{\leq}\'e"),
        ("表", "表", "表", "U+8868"),
    ],
)
def test_a_label_stays_text(label, in_csv, in_markdown, in_latex, tmp_path):
    report = Report(write_run(tmp_path / "a", steady(-1)), labels={"dqn/cartpole": label})
    assert f"\n{in_csv}," in csv_tables(report.comparisons, [])["scores"].csv()
    assert ",-1," in csv_tables(report.comparisons, [])["scores"].csv()
    assert f"| {in_markdown} |" in report.markdown() and f"  {label}  " in str(report)
    assert in_latex in report.latex() and report.latex().isascii()


def test_equally_long_arms_are_drawn_in_the_same_bins(tmp_path):
    for n_step, every in [(1, 10), (3, 300)]:
        episodes = steady(1, 9900, every)
        write_run(tmp_path / str(n_step), episodes, preset="a3c/cartpole", settings={"n_step": n_step})
    (panel,) = Report(tmp_path).comparisons[0].panels
    assert [curve.at[0] for curve in panel.curves.values()] == [1000, 1000]


def test_holms_adjustment():
    assert stats.holm([0.04, math.nan, 0.01, 0.03, 0.9]) == pytest.approx(
        [0.09, math.nan, 0.04, 0.09, 0.9], nan_ok=True
    )


def test_arms_of_different_lengths_meet_where_the_shorter_ends(tmp_path):
    write_run(tmp_path / "a", steady(1, 5000), evals=[(5000, 1)], settings={"n_step": 1})
    longer = [(at, 3 if at <= 5000 else 99) for at, _ in steady(0)]
    write_run(tmp_path / "b", longer, evals=[(10_000, 99)], settings={"n_step": 2})
    (one,) = Report(tmp_path).contrasts  # The evaluations are too far apart.
    assert (one.measure, one.at, one.difference, math.isnan(one.p_value)) == (
        "training return",
        5000,
        2,
        True,
    )


def test_labels_and_a_baseline_reach_every_form(arms):
    labels = ["--label", f"{arms / 'n1'}=1-step & 5%", "--label", "dqn/cartpole (n_step=2)=n=2 | x_y"]
    assert main(["report", str(arms), *labels, "--baseline=n=2 | x_y", f"--out={arms / 'r.html'}"]) == 0
    tests = [(row["group"], row["baseline"], row["difference"]) for row in read_csv(arms / "r-tests.csv")]
    assert tests == [("1-step & 5%", "n=2 | x_y", "-10"), ("dqn/cartpole (n_step=3)", "n=2 | x_y", "-9")]
    assert (
        r"| n=2 \| x_y | training return | 10,000 agent steps | 4 | 12.50 |"
        in (arms / "r-table.md").read_text()
    )
    assert r"1-step \& 5\% & n=2 \textbar{} x\_y & training return & 10,000 & 4, 4 & $-$10.00" in (
        (arms / "r-table.tex").read_text()
    )
    assert "1-step &amp; 5%" in (arms / "r.svg").read_text()


def test_one_label_for_unlike_runs_does_not_pool_them(arms):
    groups = Report(arms, labels={"dqn/cartpole": "DQN"}).groups
    assert [(group.label, len(group.runs)) for group in groups] == [(f"DQN (n_step={n})", 4) for n in ARMS]


@pytest.mark.parametrize("options", [{"labels": {"dqn/cartpol": "x"}}, {"baseline": "x"}])
def test_an_unknown_name_gets_the_known_ones(arms, options):
    with pytest.raises(BadInput, match=r"\n  dqn/cartpole \(n_step=3\)"):
        Report(arms, **options)


def test_one_form_can_be_written_alone(arms):
    report = Report(arms)
    assert report.write(arms / "out" / "t.md") == list((arms / "out").iterdir())
    assert (arms / "out" / "t.md").read_text() == report.markdown()
