import json
import subprocess
import sys
from types import SimpleNamespace

import h5py
import keras
import numpy as np
import pytest

from tests.navigation.scenes import SMALL_ROOM, small_room_with
from tf2rl_ports.cli.main import main
from tf2rl_ports.ports.navigation.scenes.generate import (
    draw_floor_plan,
    random_features,
    states_of,
    thumbnail,
)
from tf2rl_ports.ports.navigation.scenes.graph import (
    BACKWARD,
    FORWARD,
    TURN_LEFT,
    TURN_RIGHT,
    distances_to,
)
from tf2rl_ports.ports.navigation.scenes.ray_caster import RayCaster
from tf2rl_ports.ports.navigation.scenes.resnet import resnet_features
from tf2rl_ports.ports.navigation.scenes.scene import read_scene


def scene_command(*arguments):
    return main(["scene", *map(str, arguments)])


def make(path, *options):
    return scene_command("make", path, "--width", 3, "--depth", 2, "--obstacles", 1, *options)


def test_a_made_scene_has_the_format_and_features_of_its_views(tmp_path):
    assert make(tmp_path / "new folder" / "é.h5") == 0
    with h5py.File(tmp_path / "new folder" / "é.h5") as made, h5py.File(SMALL_ROOM) as real:
        assert {name: data.dtype for name, data in made.items()} == {
            name: d.dtype for name, d in real.items()
        }
        assert made["observation"].shape == (20, 300, 400, 3)
        features = made["resnet_feature"][:, 0]
        of_views = random_features(np.array([thumbnail(view) for view in made["observation"]]))
    np.testing.assert_allclose(features, of_views, atol=1e-6)
    assert features.min() == 0
    assert 0.2 < features.mean() < 0.5
    unit = features / np.linalg.norm(features, axis=1, keepdims=True)
    assert np.triu(unit @ unit.T, 1).max() < 0.9


def test_the_seed_decides_the_room(tmp_path):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        make(tmp_path / name, "--seed", seed)
    a, b, c = (read_scene(tmp_path / name).features for name in "abc")
    assert (a == b).all()
    assert (a != c).any()


@pytest.mark.parametrize(("width", "depth", "obstacles"), [(1, 1, 0), (1, 5, 2), (6, 5, 12), (4, 4, 15)])
def test_floor_plans_are_connected_and_moves_can_be_undone(width, depth, obstacles):
    free = draw_floor_plan(width, depth, obstacles, np.random.default_rng(0))
    cells, headings, graph = states_of(free)
    assert len(graph) == 4 * (width * depth - obstacles)
    assert (distances_to(graph, np.arange(len(graph))) >= 0).all()
    for action, undo in ((FORWARD, BACKWARD), (TURN_RIGHT, TURN_LEFT)):
        moved = np.flatnonzero(graph[:, action] >= 0)
        np.testing.assert_array_equal(graph[graph[moved, action], undo], moved)
    np.testing.assert_array_equal(headings[graph[:, TURN_RIGHT]], (headings + 1) % 4)
    np.testing.assert_array_equal(cells[graph[:, TURN_RIGHT]], cells)


def test_views_follow_the_geometry():
    free = np.ones((3, 3), bool)
    free[2, 2] = False
    camera = RayCaster(free, np.random.default_rng(0))

    def box_columns(x, z, heading):
        lid = camera.view(np.array([x, z]), heading) == camera._box_colours[0]
        return np.flatnonzero(lid.all(axis=2).any(axis=0))

    assert box_columns(1, 0, 0).min() > 200  # ahead and to the right
    assert box_columns(0, 1, 1).max() < 200  # ahead and to the left
    assert len(box_columns(2, 1, 0)) > len(box_columns(2, 0, 0)) > 0  # nearer is larger
    assert len(box_columns(2, 0, 2)) == 0  # behind


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--width", 31], "1 to 30 cells"), (["--obstacles", 6], "0 to 5 obstacles"), (["--seed", -1], "seed")],
)
def test_make_refuses_a_bad_recipe(tmp_path, capsys, options, message):
    assert make(tmp_path / "a.h5", *options) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_make_replaces_a_file_only_by_force(tmp_path):
    (tmp_path / "a.h5").write_text("precious")
    assert make(tmp_path / "a.h5") == make(tmp_path, "--force") == make(tmp_path / "a.h5" / "b.h5") == 2
    assert (tmp_path / "a.h5").read_text() == "precious"
    assert make(tmp_path / "a.h5", "--force") == 0
    assert len(read_scene(tmp_path / "a.h5")) == 20


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert make("~/a.h5") == 0
    assert len(read_scene(tmp_path / "home" / "a.h5")) == 20


def test_check_summarises_or_names_the_fault(tmp_path, capsys):
    assert scene_command("check", SMALL_ROOM, "--goals", 13) == 0
    summary = capsys.readouterr().out
    assert "60, in 15 cells" in summary
    assert "59 starts, shortest path 4.4, random walk 154" in summary
    assert scene_command("check", small_room_with(tmp_path / "a.h5", graph=None)) == 2
    assert "'graph' is missing" in capsys.readouterr().err


def test_make_and_check_need_no_tensorflow(tmp_path):
    script = (
        "import sys; from tf2rl_ports.cli.main import main;"
        "assert main(['scene', 'make', 'a.h5', '--width', '1', '--depth', '1']) == 0;"
        "assert main(['scene', 'check', 'a.h5']) == 0;"
        "assert not {'tensorflow', 'keras'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.extended
def test_features_come_from_resnet_with_the_given_weights(tmp_path):
    keras.utils.set_random_seed(0)
    resnet = keras.applications.ResNet50(include_top=False, pooling="avg", weights=None)
    resnet.get_layer("conv5_block3_3_bn").beta.assign(np.tile([-1e9, 100], 1024))  # silences even features
    resnet.save_weights(tmp_path / "resnet.weights.h5")
    scene = tmp_path / "a.h5"
    scene_command("make", scene, "--width", 1, "--depth", 1)
    assert scene_command("features", scene, "--weights", tmp_path / "resnet.weights.h5") == 0
    features = read_scene(scene).features[:, 0]
    assert not features[:, ::2].any()
    assert features[:, 1::2].all()
    assert len(np.unique(features, axis=0)) == 4


def test_resnet_is_given_centred_bgr_images_of_its_size():
    views = np.broadcast_to(np.uint8([200, 100, 0]), (2, 300, 400, 3))
    given = resnet_features(SimpleNamespace(predict_on_batch=lambda images: images), views)
    assert given.shape == (2, 224, 224, 3)
    np.testing.assert_allclose(given[1, 9, 9], [0 - 103.939, 100 - 116.779, 200 - 123.68], rtol=1e-5)


def test_features_refuses_bad_files_and_changes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(keras.applications, "ResNet50", None)  # as if the download had failed
    scene, text = small_room_with(tmp_path / "a.h5"), tmp_path / "notes.weights.h5"
    text.write_text("no weights")
    before = scene.read_bytes()
    for options, message in [
        ([], "error: The ImageNet weights could not be fetched"),
        (["--weights", tmp_path / "absent.h5"], "no weights file"),
        (["--weights", text], "not a weights file"),
        (["--weights", text, "--out", text], "exists"),
    ]:
        assert scene_command("features", scene, "--force", *options) == 2
        assert message in capsys.readouterr().err
    assert scene_command("features", scene) == 2
    assert "features from elsewhere" in capsys.readouterr().err
    assert scene.read_bytes() == before


CELLS, HEADINGS, GRAPH = states_of(np.array([[True, True], [True, False]]))
LAYOUT = {"graph": (1.0 * GRAPH).tolist(), "location": (0.4999 * CELLS - 3).tolist()}
LAYOUT["rotation"] = (90 * HEADINGS).tolist()


def test_a_layout_off_the_grid_becomes_a_scene_with_its_own_graph(tmp_path, capsys):
    (tmp_path / "layout.json").write_text(json.dumps(LAYOUT), "utf-16")
    assert [scene_command("from_layout", tmp_path / "layout.json", tmp_path / "a.h5") for _ in "12"] == [0, 2]
    assert "exists" in capsys.readouterr().err
    with h5py.File(tmp_path / "a.h5") as made:
        assert (made["graph"][:] == GRAPH).all() and (made["location"][:] == 0.5 * CELLS).all()
        assert len(np.unique(made["resnet_feature"][:], axis=0)) == len(GRAPH)


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (json.dumps(LAYOUT)[:-1] + ",}", "as JSON"),
        ("[" * 100_000, "as JSON"),
        ("[]", "must have 'graph'"),
        ({"graph": [[0, 1], [2]]}, "must have 'graph'"),
        ({"graph": (GRAPH + 0.5).tolist()}, "whole numbers from -1 to 11"),
        ({"location": LAYOUT["location"][1:]}, "must have 'location'"),
        ({"location": (1e9 * CELLS).tolist()}, "less than 100 metres"),
        ({"rotation": None}, "must have 'rotation'"),
        ({"rotation": (-90 * HEADINGS).tolist()}, "cell ahead"),
    ],
    ids=range(9),
)
def test_a_faulty_layout_gets_a_message(layout, message, tmp_path, capsys):
    (tmp_path / "layout.json").write_text(layout if isinstance(layout, str) else json.dumps(LAYOUT | layout))
    assert scene_command("from_layout", tmp_path / "layout.json", tmp_path / "a.h5") == 2
    assert message in capsys.readouterr().err and not (tmp_path / "a.h5").exists()
