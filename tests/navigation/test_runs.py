import itertools
import json
import signal

import numpy as np
import pytest
from PIL import Image

import tf2rl_ports
from tests.all_ports.tiny import tiny
from tests.navigation.scenes import SMALL_ROOM, small_room_with, with_entry
from tests.support import (
    ROOT,
    assert_same_run,
    bindings_for,
    record,
    rows,
    saved,
    settings_of,
    tags,
    trainer_of,
)
from tf2rl_ports.cli.main import main
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.loop import A3CWorker
from tf2rl_ports.ports.navigation.tasks import load_tasks, make_task_env
from tf2rl_ports.rl.weights import values_of

TINY = {"trunk_width": 8, "head_width": 8, "longest_episode": 12, "eval_max_steps": 6, "eval_episodes": 0}
TINY["execution"] = "plain"
ONE_TASK = {**TINY, "scene_dir": str(SMALL_ROOM.parent), "tasks": {"small_room": [13]}, "threads": 1}


def train(preset, out, steps, **values):
    bindings = bindings_for(preset.partition("/")[0], **values)
    return tf2rl_ports.train(preset, out=out, steps=steps, bindings=bindings)


@pytest.fixture(scope="module")
def two_scenes(tmp_path_factory):
    """A run on two rooms that did not exist before it, with one thread more than tasks."""
    folder = tmp_path_factory.mktemp("two_scenes")
    tasks = {"room_3x1_seed2": [1], "room_2x2_seed1": [3, 8]}
    values = {**TINY, "scene_dir": str(folder / "data"), "tasks": tasks, "eval_episodes": 2}
    train("nav_a3c/rooms", folder / "run", 400, eval_interval=100, **values)
    return folder / "run"


@pytest.mark.extended
def test_threads_take_the_tasks_in_turn_and_log_under_their_names(two_scenes):
    names = ["room_3x1_seed2-1", "room_2x2_seed1-3", "room_2x2_seed1-8"]
    episodes, logged = rows(two_scenes), tags(two_scenes)
    assert {(int(row["worker"]), row["task"]) for row in episodes} == set(enumerate([*names, names[0]]))
    of_episodes = {f"{n}/Episode_{tag}" for n in names for tag in ("Reward", "Length", "Max_Q")}
    assert set(logged) == {
        *of_episodes,
        "loss",
        "policy_loss",
        "value_loss",
        "entropy",
        "return",
        "advantage",
    }
    assert logged["entropy"][-1][1] == pytest.approx(np.log(4), abs=0.1)
    for name in names:
        lengths = [int(row["length"]) for row in episodes if row["task"] == name]
        assert [value for _, value in logged[f"{name}/Episode_Length"]] == lengths
    assert max(int(row["length"]) for row in episodes) == TINY["longest_episode"]
    assert 400 <= record(two_scenes)["agent_steps"] < 400 + 4 * 5
    assert [row["task"] for row in rows(two_scenes, "evals.csv")][-3:] == names


def test_eval_reports_tasks_and_scenes_with_a_video_and_a_picture(two_scenes, tmp_path, capsys):
    other_goals = "nav_a3c.eval_tasks = {'room_2x2_seed1': [3, 5]}"
    files = ["--video", str(tmp_path / "a.gif"), "--picture", str(tmp_path / "a.png")]
    assert main(["eval", str(two_scenes), "--episodes", "2", "--json", "-p", other_goals, *files]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {name: task["trained"] for name, task in result["tasks"].items()} == {
        "room_2x2_seed1-3": True,
        "room_2x2_seed1-5": False,
    }
    assert result["scenes"]["room_2x2_seed1"]["returns"] == result["returns"]
    assert len(result["returns"]) == 4
    with Image.open(tmp_path / "a.gif") as video, Image.open(tmp_path / "a.png") as picture:
        assert video.n_frames == sum(result["lengths"]) + 4
        assert picture.width >= 600


@pytest.mark.parametrize("setting", ["tasks", "eval_tasks"])
def test_heads_follow_the_names_of_scenes_and_an_untrained_scene_is_refused(two_scenes, setting):
    def played(goals):
        return tf2rl_ports.evaluate(two_scenes, 3, bindings=bindings_for("nav_a3c", **{setting: goals})).tasks

    whole, part = tf2rl_ports.evaluate(two_scenes, 3).tasks, played({"room_3x1_seed2": [1, 2]})
    assert [(name, each.trained) for name, each in part.items()] == [
        ("room_3x1_seed2-1", True),
        ("room_3x1_seed2-2", False),
    ]
    assert {walk.task.head for each in part.values() for walk in each.walks} == {1}
    assert part["room_3x1_seed2-1"].returns == whole["room_3x1_seed2-1"].returns
    # As many scenes as were trained, so the weights would fit.
    with pytest.raises(BadInput, match="room_4x1_seed0 is not among the trained ones"):
        played({"room_3x1_seed2": [1], "room_4x1_seed0": [1]})
    assert not (two_scenes.parent / "data" / "room_4x1_seed0.h5").exists()


@pytest.mark.extended
def test_one_thread_plays_all_goals_and_resumes_bit_for_bit_but_only_in_the_same_scene(tmp_path):
    values = {**ONE_TASK, "tasks": {"small_room": [13, 46, 20]}, "target_sync_period": 20, "memory_size": 30}
    values |= {"rollout_length": 5, "batch_size": 4}
    for name, steps in (("whole", 120), ("halves", 53), ("halves", 120)):
        train("nav_dqn/rooms_corrected", tmp_path / name, steps, **values)
    assert_same_run(tmp_path / "whole", tmp_path / "halves")
    played = {(row["worker"], row["task"]) for row in rows(tmp_path / "whole")}
    assert played == {("0", "small_room-13"), ("1", "small_room-46"), ("2", "small_room-20")}

    values["scene_dir"] = str(
        small_room_with(tmp_path / "small_room.h5", graph=with_entry((0, 0), -1)).parent
    )
    with pytest.raises(BadInput, match="not the one that this run was trained on"):
        train("nav_dqn/rooms_corrected", tmp_path / "whole", 150, **values)


def test_a_signal_saves_every_cycle_that_was_played(tmp_path, monkeypatch):
    cycle, cycles, numbers = A3CWorker.cycle, [], itertools.count(1)

    def interrupting(*arguments):
        cycles.append(played := cycle(*arguments))
        if next(numbers) == 10:
            signal.raise_signal(signal.SIGINT)
        return played

    monkeypatch.setattr(A3CWorker, "cycle", interrupting)
    with pytest.raises(KeyboardInterrupt):
        train("nav_a3c/rooms", tmp_path, None, **{**ONE_TASK, "threads": 3})
    assert (record(tmp_path)["status"], record(tmp_path)["updates"]) == ("interrupted", len(cycles))
    assert record(tmp_path)["saved_steps"] == sum(each.steps for each in cycles)


def test_an_earlier_release_hands_each_worker_its_target_network_and_memory():
    stored = ROOT / "tests" / "all_ports" / "release_0_2" / "nav_dqn"
    old, trainer = saved(stored, "state"), trainer_of("nav_dqn/rooms_corrected", tiny("nav_dqn"))
    added = {"updates": 7, "generators": {"rng": np.random.default_rng(5).bit_generator.state}}
    trainer.restore({**old, "agents": [added] * 3})  # As for a subclass.
    np.testing.assert_equal(values_of(trainer.agent.optimizer.slots), old["optimizer"])
    for worker, then in zip(trainer.loop.workers, old["workers"], strict=True):
        np.testing.assert_equal(worker.agent.target.get_weights(), then["target_network"])
        np.testing.assert_equal(worker.memory.state(), then["memory"])
        assert worker.agent.rng.random() == np.random.default_rng(5).random()


def test_the_corrected_dqn_syncs_everything_and_follows_the_global_model_across_devices():
    values = {**ONE_TASK, "threads": 2, "target_sync_period": 7, "batch_size": 4, "rollout_length": 5}
    loop = trainer_of("nav_dqn/rooms_corrected", devices=2, **values).loop
    worker, online = loop.workers[1], loop.agent.model.variables
    assert worker.agent.target.variables[0].value.device.endswith(":1")

    def target_is(weights):
        return [
            (a == b).all() for a, b in zip(values_of(worker.agent.target.variables), weights, strict=True)
        ]

    start = values_of(online)
    worker.cycle(0)
    assert all(target_is(start))
    before_sync = values_of(online)
    worker.cycle(0)  # passes step 7 without ending on it
    assert all(target_is(before_sync))
    assert not any(target_is(start)) and not any(target_is(values_of(online)))
    assert len(worker.memory) == 10


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"tasks": {"small_room": [60]}}, "goal 60 is out of range"),
        ({"tasks": {"small_room": [1, 1]}}, "twice"),
        ({"tasks": {"small_room": []}}, "at least 1 item"),
        ({"tasks": {"kitchen_02": [1]}}, "no scene file"),
        ({"tasks": {"room_99x2_seed0": [1]}}, "1 to 30 cells"),
        ({"eval_tasks": {"small_room": [99]}}, "goal 99 is out of range"),
        ({"eval_tasks": {"other": [1]}}, "heads only for small_room"),
        ({"max_steps": 50}, "learning rate reaches zero"),
        ({"batch_size": 256}, "@one_mean"),
        ({"memory_size": 10**15}, "Lower nav_dqn.memory_size"),
    ],
)
def test_bad_settings_are_named_before_anything_is_written(tmp_path, values, message):
    with pytest.raises(BadInput, match=message):
        train("nav_dqn/rooms", tmp_path / "run", 100, **{**ONE_TASK, **values})
    assert not (tmp_path / "run").exists()


def test_every_rooms_preset_has_four_playable_tasks_each_with_its_own_goal(tmp_path):
    for preset in ("nav_a3c/rooms", "nav_a3c/rooms_corrected", "nav_dqn/rooms", "nav_dqn/rooms_corrected"):
        settings = settings_of(preset, scene_dir=str(tmp_path))
        tasks = load_tasks(settings, settings.tasks)
        assert len({id(task.scene) for task in tasks}) == 2
        targets = [make_task_env(settings, task, 5).reset()[0]["target"] for task in tasks]
        assert len({target.tobytes() for target in targets}) == 4
        for task, target in zip(tasks, targets, strict=True):
            np.testing.assert_array_equal(target[:, 0], task.scene.features[task.goal, 0])


@pytest.mark.parametrize("preset", ["nav_a3c/thor", "nav_dqn/thor_corrected", "nav_a3c/rooms"])
def test_show_needs_no_scene_file_and_writes_none(preset, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["show", preset]) == 0
    assert "parameters" in capsys.readouterr().out
    assert not list(tmp_path.iterdir())
