"""What is scored, what is grouped, and what is held against what."""

import numpy as np
import pytest

from tests.report.folders import atari, classic, steady, write_run
from tf2rl_ports import Report
from tf2rl_ports.report import tables
from tf2rl_ports.report.references import ORIGINALS, human_normalised, reference_rows
from tf2rl_ports.report.runs import EVAL, LENGTH, TRAIN


def only(folder, **options):
    (comparison,) = Report(folder, **options).comparisons
    return comparison


def panel_of(comparison, measure):
    return next(panel for panel in comparison.panels if panel.measure == measure)


def curve_of(comparison, measure):
    (curve,) = panel_of(comparison, measure).curves.values()
    return curve


def noted(comparison, words):
    return any(words in note for note in comparison.notes)


def test_training_score_is_the_last_tenth_at_a_point_that_all_seeds_reached(tmp_path):
    write_run(tmp_path / "a", [(900, 99), (950, 10), (1000, 20)])
    write_run(tmp_path / "b", [(901, 1), (990, 5), (1500, 99)], seed=1)
    write_run(tmp_path / "c", [(100, 99), (800, 6), (1100, 99)], seed=2)  # None in the window: its latest.
    (score,) = only(tmp_path).scores
    assert (score.at, list(score.per_seed), score.mean) == (1000, [15, 3, 6], 8)


@pytest.mark.parametrize(("count", "expected"), [(1, 9), (2, 6), (50, 5)])
def test_last_episodes(tmp_path, count, expected):
    write_run(tmp_path / "a", [(10, 3), (20, 3), (30, 9)])
    assert only(tmp_path, last_episodes=count).scores[0].mean == expected


def test_a_seed_weighs_the_same_however_many_episodes_it_has(tmp_path):
    write_run(tmp_path / "a", steady(10, every=10))
    write_run(tmp_path / "b", steady(30, every=500), seed=1)
    curve = curve_of(only(tmp_path), TRAIN)
    assert list(curve.at) == list(range(1000, 10_001, 1000))
    assert set(curve.mean) == {20}
    assert [set(end) for end in (curve.low, curve.high)] == [{10}, {30}]


def test_bins_widen_for_the_longest_episodes(tmp_path):
    episodes = steady(1, 5000, every=10) + [(at, 1) for at in range(5500, 10_001, 500)]
    write_run(tmp_path / "a", episodes, preset="a3c/cartpole")
    write_run(tmp_path / "b", steady(1, every=10), preset="paac/cartpole")
    assert [curve_of(one, TRAIN).at[0] for one in Report(tmp_path).comparisons[:2]] == [1000, 200]


def test_a_seed_that_stopped_early_is_drawn_but_not_scored(tmp_path):
    write_run(tmp_path / "a", steady(10))
    write_run(tmp_path / "b", steady(30, steps=2500), seed=1, status="interrupted")
    comparison = only(tmp_path)
    curve = curve_of(comparison, TRAIN)
    assert (list(curve.mean[:4]), curve.complete_to) == ([20, 20, 10, 10], 2500)
    assert (comparison.scores[0].seeds, comparison.scores[0].mean) == (1, 10)
    assert comparison.agreements[0].per_seed[0].tolist() == [10]
    assert noted(comparison, "seed 1 (interrupted) is at 2,500 agent steps, and is left out")


def test_live_seeds_are_scored_where_the_slowest_is_but_a_crash_does_not_count(tmp_path):
    write_run(tmp_path / "a", steady(10, steps=5000), status="running", agent_steps=0)
    write_run(tmp_path / "b", steady(20, steps=3000), seed=1, status="running", agent_steps=0)
    write_run(tmp_path / "c", steady(99, steps=200), seed=2, status="failed")
    write_run(tmp_path / "d", [], seed=3, status="running")
    comparison = only(tmp_path)
    assert (comparison.scores[0].at, comparison.scores[0].mean) == (3000, 15)
    assert noted(comparison, "provisional")
    assert noted(comparison, "seed 3 (running) has not finished an episode")


def test_evaluations_are_averaged_over_tasks_and_aligned_across_seeds(tmp_path):
    write_run(
        tmp_path / "a",
        steady(0, 210, 10),
        evals=[(110, 1, "x"), (110, 3, "y"), (210, 10, "x"), (210, 20, "y")],
    )
    write_run(tmp_path / "b", steady(0, 200, 10), evals=[(100, 0), (200, 100)], seed=1)
    comparison = only(tmp_path)
    curve = curve_of(comparison, EVAL)
    assert (curve.at.tolist(), curve.values.tolist()) == ([110, 210], [[2, 15], [10, 100]])
    assert comparison.scores[1].per_seed.tolist() == [15, 100]


def test_the_longer_of_two_evaluations_at_one_step_counts(tmp_path):
    run = write_run(tmp_path / "a", steady(0, 200, 10), evals=[(100, 1), (200, 21)])
    with (run / "evals.csv").open("a") as file:
        file.write("200,200,,10,17,0,10,0,0.5\n")
    assert curve_of(only(tmp_path), EVAL).values.tolist() == [[1, 17]]


def test_an_evaluation_score_says_when_it_was_taken(tmp_path):
    write_run(tmp_path / "a", steady(0), evals=[(2000, 9), (4000, 1), (8000, 5)])
    write_run(tmp_path / "b", steady(0), evals=[(2000, 9), (4010, 3)], seed=1)
    score = only(tmp_path).scores[1]
    assert (score.at, score.per_seed.tolist()) == (4010, [1, 3])


def test_settings_split_a_preset_but_seed_and_length_do_not(tmp_path):
    write_run(tmp_path / "a", steady(1), settings={"batch_size": 32})
    write_run(tmp_path / "b", steady(1, 5000), seed=1, settings={"batch_size": 32})
    write_run(tmp_path / "c", steady(1), settings={"batch_size": 64})
    groups = Report(tmp_path).groups
    assert {group.label: len(group.runs) for group in groups} == {
        "dqn/cartpole (batch_size=32)": 2,
        "dqn/cartpole (batch_size=64)": 1,
    }
    assert tables.setting_tables(groups)[0].rows == [["dqn.batch_size", "32", "64"]]


def test_variants_too_long_to_name_are_numbered(tmp_path):
    for letter in "ab":
        write_run(tmp_path / letter, steady(1), settings={"path": letter * 100})
    assert [group.label[-11:] for group in Report(tmp_path).groups] == ["(variant 1)", "(variant 2)"]


def test_a_folder_given_twice_or_a_lagging_mirror_counts_once(tmp_path):
    run = write_run(tmp_path / "a", steady(1))
    assert len(Report([tmp_path, run]).groups[0].runs) == 1
    write_run(tmp_path / "_mirror", steady(1, 5000))
    assert [one.folder for one in Report(tmp_path).groups[0].runs] == [run]
    write_run(tmp_path / "the same seed on other threads", steady(2))
    assert len(Report(tmp_path).groups[0].runs) == 2


@pytest.mark.parametrize(
    "ending",
    [{"steps": 10_000, "stop_at_return": 450}, {"steps": None, "stop_at_return": 450}, {"steps": 10_000}],
)
def test_a_seed_that_stops_early_counts_with_its_last_score(ending, tmp_path):
    slow = [(at, 500 if at > 8000 else 51) for at, _ in steady(0)]
    for seed in (1, 2):
        write_run(tmp_path / str(seed), slow, seed=seed, evals=[(2000, 51), (10_000, 500)], settings=ending)
    write_run(tmp_path / "0", steady(470, 2000), evals=[(2000, 480)], settings=ending)
    scores = {score.measure: (score.at, score.per_seed.tolist()) for score in only(tmp_path).scores}
    assert (scores[TRAIN], scores[EVAL]) == ((10_000, [470, 500, 500]), (10_000, [480, 500, 500]))
    assert noted(only(tmp_path), "stopped early, at 2,000")


@pytest.mark.parametrize(
    ("preset", "environment", "seeds", "last_bin"),
    [
        ("ppo/cartpole", classic("CartPole-v1", 500), 10, 67.2),
        ("sac/pendulum", classic("Pendulum-v1", 200), 3, -133),
        ("td3/pendulum", classic("Pendulum-v1", 200), 3, -150),
    ],
)
def test_the_originals_of_ppo_sac_and_td3(preset, environment, seeds, last_bin, tmp_path):
    write_run(tmp_path / "a", steady(1, 70_000), preset=preset, environment=environment)
    (found,) = only(tmp_path).agreements
    # The Pendulum figures are of the last 2,000 steps, which is two bins.
    last = found.original.mean[-1 if seeds == 10 else -2 :].mean()
    assert (len(found.original.values), last) == (seeds, pytest.approx(last_bin, abs=0.6))


@pytest.mark.parametrize(
    ("preset", "environment", "measure", "at_a_million_steps"),
    [
        ("ppo/breakout", atari("Breakout"), TRAIN, 22),
        ("ppo/halfcheetah", classic("HalfCheetah-v5", 1000), TRAIN, 1670),
        ("ppo/halfcheetah", classic("Reacher-v5", 50), TRAIN, -6.6),
        ("sac/halfcheetah", classic("HalfCheetah-v5", 1000), EVAL, 11_720),
        ("td3/halfcheetah", classic("Ant-v5", 1000), EVAL, 3270),
    ],
)
def test_the_curves_that_their_origins_published(preset, environment, measure, at_a_million_steps, tmp_path):
    episodes = steady(1, 10**6, 10**4)
    write_run(tmp_path / "a", episodes, preset=preset, environment=environment, evals=episodes)
    (curve,) = (curve for panel in only(tmp_path).panels for curve in panel.published)
    point = curve.at == 10**6 * environment["frames_per_step"]
    assert (curve.measure, curve.mean[point].tolist()) == (measure, [at_a_million_steps])


def test_a_very_long_run_is_drawn_in_few_points(tmp_path):
    points = steady(1, 10**13, 5 * 10**9)
    write_run(tmp_path / "a", points, evals=points)
    curves = [curve for panel in only(tmp_path).panels for curve in panel.curves.values()]
    assert [(curve.at.size, curve.at[-1]) for curve in curves] == [(50, 10**13), (400, 10**13)]


def test_the_originals_own_data_agrees_with_it_and_a_poor_run_does_not(tmp_path):
    rows = [row for row in reference_rows("originals.csv") if row["preset"] == "ddpg/pendulum"]
    pendulum = classic("Pendulum-v1", 200)
    for seed in range(4):
        episodes = [(int(row["agent_steps"]), row["mean_return"]) for row in rows if row["seed"] == str(seed)]
        write_run(tmp_path / f"a{seed}", episodes, preset="ddpg/pendulum", seed=seed, environment=pendulum)
        poor = steady(-2000 - seed)
        write_run(
            tmp_path / f"b{seed}", poor, preset="ddpg/pendulum_corrected", seed=seed, environment=pendulum
        )
    same, poor = only(tmp_path).agreements
    assert (same.bins_inside, same.p_value) == (10, 1)
    assert same.original.mean[-1] == pytest.approx(-167.8, abs=0.05)
    assert (poor.bins_inside, poor.p_value) == (0, pytest.approx(2 / 70))


def test_every_measured_original_is_offered():
    assert {one.key for one in ORIGINALS.values()} == {
        row["preset"] for row in reference_rows("originals.csv")
    }


@pytest.mark.parametrize(
    ("preset", "environment", "settings", "drawn"),
    [
        ("dqn/cartpole_corrected", classic("CartPole-v1", 200), {}, True),
        ("dqn/cartpole_corrected", classic("CartPole-v1", 500), {}, False),
        ("dqn/cartpole", classic("Acrobot-v1", 200), {}, False),
        ("a3c/catch", classic("tf2rl_ports/Catch-v0", 100_000), {}, True),
        ("nav_a3c/rooms", classic("small_room", 5000), {"tasks": {"small_room": [46, 13]}}, True),
        ("nav_a3c/rooms", classic("small_room", 5000), {"tasks": {"small_room": [13]}}, False),
    ],
)
def test_the_original_is_drawn_only_on_its_own_task(tmp_path, preset, environment, settings, drawn):
    write_run(
        tmp_path / "a", steady(1, 100_000, 1000), preset=preset, environment=environment, settings=settings
    )
    comparison = only(tmp_path)
    assert (panel_of(comparison, TRAIN).original is not None) == drawn
    assert noted(comparison, "The TF1 original is not drawn") != drawn


def test_navigation_leads_with_episode_length(tmp_path):
    episodes, tasks = [(at, 9.9, 7) for at in range(1000, 130_001, 1000)], {"tasks": {"small_room": [13, 46]}}
    write_run(
        tmp_path / "a",
        episodes,
        preset="nav_a3c/rooms",
        environment=classic("small_room", None),
        settings=tasks,
    )
    comparison = only(tmp_path)
    assert (comparison.scores[0].measure, comparison.scores[0].mean) == (LENGTH, 7)
    assert comparison.panels[0].original.mean[-1] == 6.17
    assert np.isnan(comparison.agreements[0].p_value)


def write_pong(folder, preset="dqn/pong", steps=1_000_000, **protocol):
    episodes, evals = steady(-3.05, steps, steps // 100), [(steps, 14.6)]
    write_run(folder, episodes, preset=preset, environment=atari(**protocol), evals=evals)


@pytest.mark.parametrize(
    ("sticky", "noop_max", "train", "evaluation"),
    [
        (0.25, 0, ["DQN (dopamine, Adam)", "DQN (dopamine, RMSProp)"], []),
        (
            0.0,
            30,
            ["DQN (TF_RL, squared error)", "DQN (TF_RL, Huber loss)"],
            ["DQN (tianshou, double 3-step Adam)"],
        ),
        (0.25, 30, [], []),
        (0.0, 0, [], []),
    ],
)
def test_published_curves_need_the_same_starts_and_kind_of_return(
    tmp_path, sticky, noop_max, train, evaluation
):
    write_pong(tmp_path / "a", sticky=sticky, noop_max=noop_max)
    comparison = only(tmp_path)
    assert [[curve.label for curve in panel.published] for panel in comparison.panels] == [train, evaluation]
    assert sum("is not drawn" in note for note in comparison.notes) == 5 - len(train + evaluation)
    assert noted(comparison, "read the human-normalised score as a scale") == ((sticky, noop_max) != (0, 30))


def test_atari_counts_frames_and_is_normalised(tmp_path):
    write_pong(tmp_path / "a", sticky=0.25, noop_max=0)
    comparison = only(tmp_path)
    # Random play scores -20.7 on Pong, and the human 14.6.
    assert [human_normalised(score) for score in comparison.scores] == pytest.approx([0.5, 1])
    assert comparison.scores[0].at == curve_of(comparison, TRAIN).at[-1] == 4_000_000
    alike, unlike = tables.published_tables(comparison)
    assert (len(alike.rows), alike.rows[0][1:4]) == (2, ["-13.85", "4,000,000", "training return"])
    assert ["more training" in row[3] for row in unlike.rows] == [True] * 6


def test_a_published_curve_beyond_the_run_is_only_mentioned(tmp_path):
    write_pong(tmp_path / "a", steps=1000, sticky=0.25, noop_max=0)
    assert noted(only(tmp_path), "is not drawn (begins at 1,000,000 frames")


def test_only_equal_protocols_share_axes(tmp_path):
    write_pong(tmp_path / "a", "a3c/pong")
    write_pong(tmp_path / "b", "paac/pong", frames_per_step=3)
    write_pong(tmp_path / "c", "paac/pong_corrected", sticky=0.25)
    assert [[group.label for group in one.groups] for one in Report(tmp_path).comparisons] == [
        ["a3c/pong"],
        ["paac/pong"],
        ["paac/pong_corrected"],
        ["a3c/pong", "paac/pong"],
    ]


def test_another_mujoco_version_is_compared_loosely(tmp_path):
    options = {"preset": "ddpg/halfcheetah", "environment": classic("HalfCheetah-v5", 1000)}
    write_run(tmp_path / "a", steady(1, 100_000, 1000), evals=[(100_000, 5)], **options)
    comparison = only(tmp_path)
    assert noted(comparison, "ran on HalfCheetah-v3, another version")
    assert tables.published_tables(comparison)[0].rows[0][3] == "evaluation return, loosely"


def test_a_published_score_under_another_time_limit_is_not_comparable(tmp_path):
    write_run(tmp_path / "a", steady(1, 500_000, 5000))
    alike, unlike = tables.published_tables(only(tmp_path))
    assert (alike.rows, unlike.rows[0][3]) == ([], "500-step limit")
