from types import SimpleNamespace

import numpy as np
import pytest

from tests.navigation.scenes import SMALL_ROOM
from tests.support import settings_of
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.evaluation import NavigationEvaluation, Walk, evaluate_tasks
from tf2rl_ports.ports.navigation.scenes.graph import successors
from tf2rl_ports.ports.navigation.scenes.scene import read_scene
from tf2rl_ports.ports.navigation.tasks import Task

SCENE = read_scene(SMALL_ROOM)


def sample_categorical(weights, rng):
    return rng.choice(len(weights), p=weights / np.sum(weights))


def evaluated(outputs_for, episodes, seed=0, **values):
    values = {"scene_dir": str(SMALL_ROOM.parent), "tasks": {"small_room": [13, 46]}, **values}
    policy = SimpleNamespace(
        outputs_for=outputs_for, rule=SimpleNamespace(draw=sample_categorical), agent=None, reset=lambda: None
    )
    return evaluate_tasks(
        settings_of("nav_a3c/origin", **values), policy, episodes, seed, lambda env: None, False
    )


def along_the_shortest_path(observation):
    state, goal = (
        (SCENE.features[:, 0] == observation[name][:, -1]).all(axis=1).argmax()
        for name in ("history", "target")
    )
    return np.eye(4)[SCENE.distances[successors(SCENE.graph)[state], goal].argmin()]


def test_figures_against_hand_worked_values():
    task = Task("small_room", SCENE, 0, 8)  # two steps ahead of state 0
    walks = [
        Walk(task, [0, 4, 8], 0, 0),
        Walk(task, [0, 0, 0, 4, 8], 0, 2),
        Walk(task, [4, 5, 6, 7, 4], 0, 0),
    ]
    result = NavigationEvaluation([0] * 3, [2, 4, 4], walks=walks, max_steps=1)
    assert result.success_rate == pytest.approx(2 / 3)
    assert result.spl == pytest.approx((1 + 1 / 2 + 0) / 3)
    assert result.mean_collisions == pytest.approx(2 / 3)
    assert result.shortest_path == pytest.approx(5 / 3)
    assert result.random_walk_length == 1


def test_a_perfect_policy_scores_the_shortest_path_on_any_goal():
    result = evaluated(along_the_shortest_path, 5, eval_tasks={"small_room": [13, 20]})
    assert (result.success_rate, result.spl, result.mean_collisions, result.cut_off) == (1, 1, 0, 0)
    assert result.mean_length == result.shortest_path
    assert result.mean_return == pytest.approx(10 - 0.01 * (result.mean_length - 1))
    labels = [line[:16].strip() for line in result.text().splitlines()[1:-1]]
    away = f"{SCENE.distances[[13, 46], 20].min()} steps away *"
    assert labels == ["small_room-13", "small_room-20 *", "small_room", "trained goals", away, "all"]


def test_held_out_goals_are_the_same_for_every_seed_and_grouped_by_distance(caplog):
    values = {"held_out_distances": [2, 1, 50], "held_out_goals": 3}
    result, other = (evaluated(along_the_shortest_path, 1, seed, **values) for seed in (0, 1))
    assert list(result.tasks) == list(other.tasks)
    goals = {distance: {walk.task.goal for walk in part.walks} for distance, part in result.distances.items()}
    assert {distance: len(each) for distance, each in goals.items()} == {0: 2, 1: 3, 2: 3}
    neighbours = set(successors(SCENE.graph)[[13, 46]].flat) - goals[0]
    assert goals[1] <= neighbours
    assert goals[2] <= set(successors(SCENE.graph)[list(neighbours)].flat) - neighbours - goals[0]
    assert [part["trained"] for part in result.as_dict()["distances"].values()] == [True, False, False]
    assert not evaluated(along_the_shortest_path, 1).distances


def test_a_uniform_policy_scores_the_random_walk():
    result = evaluated(lambda observation: np.ones(4), 100, eval_max_steps=30)
    assert result.mean_length == pytest.approx(result.random_walk_length, rel=0.06)
    assert result.cut_off == round(200 * (1 - result.success_rate)) > 0
    assert max(result.lengths) == 30


def test_the_seed_decides_the_episodes():
    one, again, other = (evaluated(lambda _: np.ones(4), 3, seed, eval_max_steps=20) for seed in (1, 1, 2))
    assert one.returns == again.returns != other.returns


def test_a_picture_in_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(BadInput, match="Cannot write the picture"):
        evaluated(along_the_shortest_path, 1).save_picture(tmp_path / "paths.txt")


def test_a_picture_that_cannot_be_written_says_so_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="Cannot write") as refusal:
        evaluated(along_the_shortest_path, 1).save_picture(tmp_path / "file" / "paths.png")
    assert str(refusal.value).count("Cannot write") == 1


def test_a_picture_is_written_through_a_link(tmp_path):
    (tmp_path / "paths.png").symlink_to(tmp_path / "figure.png")
    evaluated(along_the_shortest_path, 1).save_picture(tmp_path / "paths.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
