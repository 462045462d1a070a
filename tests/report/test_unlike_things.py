"""Figures of different games, or of one game under different rules, never meet."""

import numpy as np
import pytest

from tests.report.folders import atari, classic, steady, write_run
from tf2rl_ports import Report
from tf2rl_ports.report import tables
from tf2rl_ports.report.references import human_normalised
from tf2rl_ports.report.runs import BEST, EVAL, HELD_OUT, TRAIN

GAMES = {"odd:Ten-v0": 10, "odd:Thousand-v0": 1000}


def scores_of(report):
    return {
        (score.group.protocol.name, score.title): score.mean
        for one in report.comparisons
        for score in one.scores
    }


def figures_of(report):
    return [[group.label for group in one.groups] for one in report.comparisons]


@pytest.mark.parametrize("recorded", [True, False], ids=["recorded", "version 0.1"])
def test_each_game_of_one_run_is_scored_under_its_name(tmp_path, recorded):
    games = {"games": {game: classic(game[4:], 50) for game in GAMES}} if recorded else {}
    write_run(
        tmp_path / "a",
        [(at, score, 10, game) for at in range(100, 1001, 100) for game, score in GAMES.items()],
        evals=[(1000, score, game) for game, score in GAMES.items()],
        preset="apex/cartpole",
        environment={**classic("Ten-v0", 50), **games},
        settings={"env": list(GAMES)},
    )
    report = Report(tmp_path)
    assert scores_of(report) == {
        (game[4:], one): score for game, score in GAMES.items() for one in (TRAIN, EVAL)
    }
    assert figures_of(report) == [["apex/cartpole"], ["apex/cartpole"]]
    assert "trained one network on 2 games" in str(report)
    assert not report.contrasts


@pytest.mark.parametrize(
    ("cut", "frames"),
    [
        ({"max_episode_steps": 500}, "2,000"),
        ({"max_episode_steps": None, "emulator": {"max_num_frames_per_episode": 18_000}}, "18,000"),
    ],
)
def test_cut_atari_games_stand_apart_from_whole_ones_and_from_all_references(tmp_path, cut, frames):
    episodes = steady(-3, 1_000_000, 10_000)
    write_run(
        tmp_path / "cut", episodes, preset="dqn/pong", environment={**atari(), **cut}, settings={"cut": 1}
    )
    write_run(tmp_path / "whole", episodes, preset="dqn/pong", environment=atari())
    report = Report(tmp_path)
    whole, short = sorted(report.comparisons, key=lambda one: len(one.title))
    assert f"Not comparable with other scores on Pong: episodes cut at {frames} frames." in short.notes
    assert [len(one.panels[0].published) for one in (whole, short)] == [2, 0]
    assert [np.isnan(human_normalised(one.scores[0])) for one in (whole, short)] == [False, True]
    assert not tables.published_tables(short)[0].rows
    assert not report.contrasts


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"env_kwargs": {"size": 7, "g": 1}}, "options {'g': 1, 'size': 7}"),
        ({"env_name": "mine:windy_cartpole"}, "made by mine:windy_cartpole"),
        ({"env_name": "mine:CartPole-v0"}, ""),
        ({"wrappers": "[@flatten_observation, @windy]", "windy.force": 2}, "wrapper windy(force=2)"),
        ({"wrappers": "[@flatten_observation, @penalise_last_step]", "env_kwargs": {}}, ""),
    ],
)
def test_options_and_unknown_wrappers_make_another_game(tmp_path, settings, change):
    write_run(tmp_path / "plain", steady(1))
    write_run(tmp_path / "changed", steady(2), settings=settings)
    report = Report(tmp_path)
    assert {one.protocol.changes: bool(one.original) for one in report.comparisons} == {
        change: False,
        "": True,
    }
    assert bool(report.contrasts) == (not change)
    assert bool(Report(tmp_path, trust_wrappers=True).contrasts) == ("options" not in change)


def test_an_evaluation_limit_parts_evaluations_only_if_it_cut_a_game(tmp_path):
    for name, limit, cut in [("a", 27_000, 0), ("b", 300, 0), ("c", 50, 2), ("d", 50, 0)]:
        settings = {"eval_max_steps": limit, "arm": name}
        write_run(tmp_path / name, steady(1), evals=[(10_000, 5, "", cut)], settings=settings)
    (comparison,) = Report(tmp_path).comparisons
    assert {
        panel.title: [group.runs[0].folder.name for group in panel.curves] for panel in comparison.panels
    } == {
        TRAIN: ["a", "b", "c", "d"],
        EVAL: ["a", "b"],
        "evaluation return, cut at 50 steps": ["c", "d"],
    }
    assert sum("not comparable with whole games" in note for note in comparison.notes) == 2


def test_held_out_goals_are_not_averaged_with_trained_ones(tmp_path):
    evals = [(500, 99, "room-1"), (1000, 8, "room-1"), (1000, 10, "room-2"), (1000, -1, "room-7")]
    options = {"preset": "nav_a3c/rooms", "environment": classic("room", 50), "evals": evals}
    write_run(tmp_path / "a", [], agent_steps=1000, settings={"tasks": {"room": [1, 2]}}, **options)
    # The evaluation at step 500 played other goals than the last, so it is not on the same curve.
    assert scores_of(Report(tmp_path)) == {("room", EVAL): 9, ("room", f"{HELD_OUT} (room-7)"): -1}


def test_seeds_that_were_evaluated_on_other_goals_are_not_pooled(tmp_path):
    for seed, goal in enumerate([7, 7, 8]):
        options = {"preset": "nav_a3c/rooms", "settings": {"tasks": {"room": [1]}}, "seed": seed}
        write_run(tmp_path / str(seed), steady(1), evals=[(1000, 1, f"room-{goal}")], **options)
    assert [len(group.runs) for group in Report(tmp_path).groups] == [2, 1]


@pytest.mark.parametrize("lines", [["import mine", ""], ["# Sources: mine=1a", "# Sources: mine=2b"]])
def test_runs_that_differ_only_in_a_users_code_are_two_groups(tmp_path, lines):
    for seed, line in enumerate(lines):
        with (write_run(tmp_path / str(seed), steady(1), seed=seed) / "config.gin").open("a") as config:
            config.write(f"{line}\n")
    assert ["mine" in group.label for group in Report(tmp_path).groups].count(True) >= 1
    assert [len(group.runs) for group in Report(tmp_path).groups] == [1, 1]


def test_the_score_is_the_last_evaluation_and_the_best_is_called_the_best(tmp_path):
    for seed, peak in enumerate([100, 200]):
        write_run(tmp_path / str(seed), steady(1), seed=seed, evals=[(5000, peak), (10_000, 7)])
    report = Report(tmp_path)
    assert [scores_of(report)["CartPole-v0", measure] for measure in (EVAL, BEST)] == [7, 150]
    assert "150" not in report.markdown()


@pytest.mark.parametrize(
    ("presets", "figures"),
    [
        (["dqn/pong_nature", "dqn/pong_paper"], [[0, 1]]),
        (["paac/catch", "a3c/catch_corrected"], [[0, 1]]),
        (["dqn/cartpole_episodic", "dqn/cartpole_corrected"], [[0, 1]]),
        (["dqn/pong", "dqn/pong_corrected", "dqn/pong_mse"], [[0, 1], [2], [0, 1, 2]]),
        (["dqn/mine", "dqn/mine_corrected"], [[0], [1], [0, 1]]),
    ],
)
def test_siblings_are_paired_by_their_headers(tmp_path, presets, figures):
    for number, preset in enumerate(presets):
        write_run(tmp_path / str(number), steady(1), preset=preset)
    assert figures_of(Report(tmp_path)) == [[presets[number] for number in figure] for figure in figures]


def test_a_tuned_preset_joins_the_original_of_its_port_and_environment(tmp_path, monkeypatch):
    for name, kind in [("pong", "original"), ("quick", "tuned")]:
        (tmp_path / "paac").mkdir(exist_ok=True)
        (tmp_path / "paac" / f"{name}.gin").write_text(f"# About: x\n# Kind: {kind}\n# Environment: Pong\n")
        write_run(tmp_path / name, steady(1), preset=f"paac/{name}")
    monkeypatch.setattr("tf2rl_ports.training.presets.PRESET_FOLDER", tmp_path)
    assert figures_of(Report(tmp_path)) == [["paac/pong", "paac/quick"]]
