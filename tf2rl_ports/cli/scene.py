"""`scene make`, `scene from_layout`, `scene check` and `scene features`."""

import argparse
import os
from pathlib import Path

from tf2rl_ports.errors import BadInput


def add_commands(commands: argparse._SubParsersAction) -> None:
    scene = commands.add_parser("scene", help="make, check or add features to navigation scene files")
    actions = scene.add_subparsers(metavar="ACTION", required=True)

    make = actions.add_parser("make", help="generate a room from a seed")
    make.add_argument("file", type=Path, metavar="FILE", help="the HDF5 file to write")
    make.add_argument("--seed", type=int, default=0, help="decides obstacles and decoration (default 0)")
    make.add_argument("--width", type=int, default=6, metavar="CELLS", help="default 6; a cell has 4 states")
    make.add_argument("--depth", type=int, default=6, metavar="CELLS", help="default 6")
    make.add_argument("--obstacles", type=int, metavar="CELLS", help="default: an eighth of the cells")
    make.add_argument("--force", action="store_true", help="replace FILE if it exists")
    make.set_defaults(handler=_make)

    layout = actions.add_parser("from_layout", help="draw the views of a given floor plan")
    layout.add_argument("layout", type=Path, metavar="JSON", help="a scene's graph, location and rotation")
    layout.add_argument("file", type=Path, metavar="FILE", help="the HDF5 file to write")
    layout.add_argument("--force", action="store_true", help="replace FILE if it exists")
    layout.set_defaults(handler=_from_layout)

    check = actions.add_parser("check", help="check a scene file and summarise it")
    check.add_argument("file", type=Path, metavar="FILE")
    check.add_argument(
        "--goals", type=int, nargs="+", action="extend", default=[], metavar="STATE", help="check these goals"
    )
    check.set_defaults(handler=_check)

    features = actions.add_parser("features", help="compute a scene's features from its views with ResNet-50")
    features.add_argument("file", type=Path, metavar="FILE")
    features.add_argument(
        "--weights", default="imagenet", help="a Keras weights file, or imagenet to download (default)"
    )
    features.add_argument("--out", type=Path, help="write this new file (default: replace FILE's features)")
    features.add_argument("--force", action="store_true", help="replace features that came from elsewhere")
    features.set_defaults(handler=_features)


def _make(file: Path, seed: int, width: int, depth: int, obstacles: int | None, force: bool) -> None:
    from tf2rl_ports.ports.navigation.scenes.generate import Room, make_scene
    from tf2rl_ports.ports.navigation.scenes.scene import summarize

    room = Room(width, depth, seed, obstacles)
    _require_free(file, force)
    make_scene(file, room)
    print(summarize(file))


def _from_layout(layout: Path, file: Path, force: bool) -> None:
    from tf2rl_ports.ports.navigation.scenes.generate import scene_from_layout
    from tf2rl_ports.ports.navigation.scenes.scene import summarize

    _require_free(file, force)
    scene_from_layout(layout, file)
    print(summarize(file))


def _require_free(file: Path, force: bool) -> None:
    if os.path.isdir(file):
        raise BadInput(f"{file} is a folder. Name a file, such as {file / 'room.h5'}.")
    if os.path.exists(file) and not force:
        raise BadInput(f"{file} exists. Choose another name, or replace it with --force.")


def _check(file: Path, goals: list[int]) -> None:
    from tf2rl_ports.ports.navigation.scenes.scene import summarize

    print(summarize(file, goals))


def _features(file: Path, weights: str, out: Path | None, force: bool) -> None:
    out = out or file
    if os.path.exists(out) and out.resolve() != file.resolve():
        raise BadInput(f"{out} exists. Choose another name for --out.")
    if os.path.exists(out) and not force:
        from tf2rl_ports.ports.navigation.scenes.file import require_own_features

        require_own_features(out)

    from tf2rl_ports.compute.runtime import start_tensorflow

    start_tensorflow()
    from tf2rl_ports.ports.navigation.scenes.resnet import write_resnet_features

    write_resnet_features(file, out, None if weights == "imagenet" else Path(weights))
    print(f"Wrote the ResNet-50 features of {file}'s views to {out}")
