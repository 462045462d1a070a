"""`scene make`, `scene from_layout`, `scene check` and `scene features`."""

import os
from pathlib import Path

from tf2rl_ports.cli.arguments import Commands, number, path, switch, text
from tf2rl_ports.compute.runtime import start_tensorflow
from tf2rl_ports.errors import BadInput

action = Commands()
_NEW_FILE = path("file", "FILE", "the HDF5 file to write"), switch("--force", "replace FILE")
_FILE = path("file", "FILE", "a scene's HDF5 file")


@action(
    "make",
    *_NEW_FILE,
    number("--seed", "decides obstacles and decoration", default=0),
    number("--width", "in cells, of 4 states each", default=6),
    number("--depth", "in cells", default=6),
    number("--obstacles", "blocked cells (default: an eighth)"),
)
def _make(file: Path, seed: int, width: int, depth: int, obstacles: int | None, force: bool) -> None:
    """Generate a room from a seed."""
    from tf2rl_ports.ports.navigation.scenes.generate import Room, make_scene

    room = Room(width, depth, seed, obstacles)
    _require_free(file, force)
    make_scene(file, room)
    _summarize(file)


@action("from_layout", path("layout", "JSON", "a scene's graph, location and rotation"), *_NEW_FILE)
def _from_layout(layout: Path, file: Path, force: bool) -> None:
    """Draw the views of a given floor plan."""
    from tf2rl_ports.ports.navigation.scenes.generate import scene_from_layout

    _require_free(file, force)
    scene_from_layout(layout, file)
    _summarize(file)


def _require_free(file: Path, force: bool) -> None:
    if os.path.isdir(file):
        raise BadInput(f"{file} is a folder. Name a file, such as {file / 'room.h5'}.")
    if os.path.exists(file) and not force:
        raise BadInput(f"{file} exists. Choose another name, or replace it with --force.")


@action("check", _FILE, text("--goals", "STATE", "goals to check", type=int, nargs="+", action="extend"))
def _summarize(file: Path, goals: list[int] | None = None) -> None:
    """Check a scene file and summarise it."""
    from tf2rl_ports.ports.navigation.scenes.scene import summarize

    print(summarize(file, goals or ()))


@action(
    "features",
    _FILE,
    text("--weights", "FILE", "Keras weights, or imagenet to download them (default)", default="imagenet"),
    path("--out", "FILE", "write this new file (default: replace the scene's features)"),
    switch("--force", "replace features that came from elsewhere"),
)
def _features(file: Path, weights: str, out: Path | None, force: bool) -> None:
    """Compute a scene's features from its views with ResNet-50."""
    out = out or file
    if os.path.exists(out) and out.resolve() != file.resolve():
        raise BadInput(f"{out} exists. Choose another name for --out.")
    if os.path.exists(out) and not force:
        from tf2rl_ports.ports.navigation.scenes.file import require_own_features

        require_own_features(out)

    start_tensorflow()
    from tf2rl_ports.ports.navigation.scenes.resnet import write_resnet_features

    write_resnet_features(file, out, None if weights == "imagenet" else Path(weights).expanduser())
    print(f"Wrote the ResNet-50 features of {file}'s views to {out}")
