import re

import h5py
import numpy as np
import pytest

from tests.navigation.scenes import SMALL_ROOM, small_room_with, with_entry
from tf2rl_ports.errors import BadInput
from tf2rl_ports.ports.navigation.scenes.graph import distances_to, random_walk
from tf2rl_ports.ports.navigation.scenes.scene import read_scene, summarize


@pytest.fixture
def path(tmp_path):
    return tmp_path / "scene.h5"


def refused(path, message, **options):
    with pytest.raises(BadInput, match=re.escape(message)):
        read_scene(path, **options)


@pytest.mark.parametrize(
    ("whole", "real"), [("i1", "f2"), (">i4", ">f8"), ("f4", "f4"), ("f8", "f8")], ids=lambda kind: kind
)
def test_any_numeric_types_give_the_same_scene(path, whole, real):
    changes = dict.fromkeys(("graph", "shortest_path_distance"), lambda old: old.astype(whole))
    changes |= dict.fromkeys(("resnet_feature", "location", "rotation"), lambda old: old.astype(real))
    scene, original = read_scene(small_room_with(path, **changes)), read_scene(SMALL_ROOM)
    for name in ("graph", "distances", "location", "rotation"):
        np.testing.assert_array_equal(getattr(scene, name), getattr(original, name))
    assert scene.features.dtype == np.float32
    np.testing.assert_allclose(scene.features, original.features, atol=1e-3)


def test_features_with_and_without_the_k_axis(path):
    original = read_scene(SMALL_ROOM).features
    flat = read_scene(small_room_with(path, resnet_feature=original[:, 0]), features_per_state=None)
    np.testing.assert_array_equal(flat.features, original)
    three = original * np.float32([1, 2, 3])[:, None]
    small_room_with(path, resnet_feature=three)
    np.testing.assert_array_equal(read_scene(path).features, original)
    np.testing.assert_array_equal(read_scene(path, None).features, three)
    refused(path, "has 3 vector(s) per state, but features_per_state is 4", features_per_state=4)


def test_images_are_read_only_on_demand(path):
    with h5py.File(small_room_with(path, observation=None), "r+") as file:
        views = file.create_dataset("observation", (60, 6, 8, 3), "u1", chunks=(1, 6, 8, 3), compression=1)
        views[0] = 7
        views.id.write_direct_chunk((1, 0, 0, 0), b"not gzip")
    scene = read_scene(path)
    assert (scene.view(0) == 7).all()
    with pytest.raises(BadInput, match="cannot be read"):
        scene.view(1)


def test_views_of_floats_span_zero_to_one(path):
    scene = read_scene(small_room_with(path, observation=lambda old: old / 255))
    assert scene.view(51).dtype == np.uint8
    assert (scene.view(51) == 51).all()


def test_a_missing_file_says_where_to_get_one(path):
    small_room_with(path.with_name("scenes.h5"))
    with pytest.raises(BadInput, match=r"Did you mean scenes\.h5.*thor_v1_scene_dumps\.zip.*scene make"):
        read_scene(path)


@pytest.mark.parametrize("length", [0, 100, 300_000])
def test_a_cut_file_is_named(path, length):
    path.write_bytes(SMALL_ROOM.read_bytes()[:length])
    refused(path, "cannot be read as an HDF5 file")


@pytest.mark.parametrize(
    "name", ["resnet_feature", "location", "rotation", "graph", "shortest_path_distance"]
)
def test_a_missing_dataset_is_named(path, name):
    refused(small_room_with(path, **{name: None}), f"'{name}' is missing")


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("graph", lambda old: old[:, :3], "'graph' has the shape [60, 3], but must have [60, 4]"),
        ("graph", 3, "'graph' has the shape [], but"),
        ("graph", h5py.Empty("i8"), "'graph' has the shape [], but"),
        ("graph", lambda old: old.astype("S2"), "'graph' must hold numbers"),
        ("graph", with_entry((7, 2), 60), "an edge out of range: [7, 2] is 60"),
        ("graph", with_entry((7, 2), -2), "an edge out of range: [7, 2] is -2"),
        ("graph", with_entry((7, 2), 2**16 + 1), "an edge out of range"),
        ("graph", with_entry((7, 2), 1.5, float), "[7, 2] is 1.5, not a whole number"),
        ("shortest_path_distance", with_entry((3, 4), np.nan, float), "a distance out of range: [3, 4]"),
        ("shortest_path_distance", lambda old: old[:59], "must have [60, 60]"),
        ("resnet_feature", lambda old: old[..., :512], "must have [60, K, 2048] or [60, 2048]"),
        (
            "resnet_feature",
            with_entry((9, 0, 5), np.nan),
            "'resnet_feature' holds NaN or infinity at state 9",
        ),
        ("resnet_feature", with_entry((9, 0, 5), 1e300, float), "NaN or infinity at state 9"),
        ("location", np.zeros((0, 2)), "'location' has the shape [0, 2]"),
        ("observation", lambda old: old[..., 0], "must have [60, height, width, 3]"),
    ],
)
def test_a_wrong_dataset_is_named(path, name, change, message):
    refused(small_room_with(path, **{name: change}), message)


@pytest.mark.parametrize("name", ["graph", "observation"])
@pytest.mark.parametrize("way", ["external link", "soft link", "virtual", "external storage"])
def test_a_scene_cannot_lead_to_another_file(path, tmp_path, name, way):
    other = str(small_room_with(tmp_path / "other.h5"))
    with h5py.File(other) as source, h5py.File(small_room_with(path, **{name: None}), "r+") as file:
        shape, dtype = source[name].shape, source[name].dtype
        if way == "external link":
            file[name] = h5py.ExternalLink(other, name)
        elif way == "soft link":
            file["elsewhere"] = h5py.ExternalLink(other, "/")
            file[name] = h5py.SoftLink(f"/elsewhere/{name}")
        elif way == "virtual":
            layout = h5py.VirtualLayout(shape, dtype)
            layout[...] = h5py.VirtualSource(source[name])
            file.create_virtual_dataset(name, layout)
        else:
            file.create_dataset(name, data=source[name], external=str(tmp_path / "raw"))
    with pytest.raises(BadInput, match=f"'{name}' .*other file"):
        read_scene(path)


@pytest.mark.parametrize(
    ("name", "shape", "options", "message"),
    [
        ("location", (10**9, 2), {}, "1,000,000,000 states, above the limit of 10,000"),
        ("resnet_feature", (60, 10**6, 2048), {}, "above the limit of 1024 MiB"),
        ("observation", (60, 10**5, 400, 3), {}, "above the limit of 2048 a side"),
        ("graph", (60, 4), {"chunks": (2**27, 4), "maxshape": (None, 4)}, "chunks above the limit"),
    ],
)
def test_sizes_beyond_the_limits_are_refused_unread(path, name, shape, options, message):
    with h5py.File(small_room_with(path, **{name: None}), "r+") as file:
        file.create_dataset(name, shape, "f4", **{"chunks": True, **options})
    refused(path, message, features_per_state=None)


def test_goals_that_cannot_be_played_are_named(path):
    with pytest.raises(BadInput, match="goal 60 is out of range: the states are 0 to 59"):
        read_scene(SMALL_ROOM).starts(60)
    with pytest.raises(BadInput, match="goal 5 is unreachable: no other state"):
        read_scene(small_room_with(path, shortest_path_distance=with_entry(np.s_[:, 5], -1))).starts(5)
    assert re.search(r"unusable goals +5$", summarize(path))
    with pytest.raises(BadInput, match="goal 5 is unreachable from state 8 by the edges"):
        read_scene(small_room_with(path, graph=with_entry(8, -1))).starts(5)


def test_distances_agree_with_the_small_rooms_own():
    scene = read_scene(SMALL_ROOM)
    np.testing.assert_array_equal(distances_to(scene.graph, np.arange(60)), scene.distances)


def test_random_walk_against_hand_worked_lengths():
    one_door = np.array([[1, -1, -1, -1], [0, 0, 0, 0]])
    assert random_walk(one_door, 1, np.array([0]), cap=10_000) == pytest.approx(4)
    assert random_walk(one_door, 1, np.array([0]), cap=3) == pytest.approx(1 + 3 / 4 + 9 / 16)
