"""`eval`, `export` and `import`."""

import argparse
import json
import shlex

import tf2rl_ports
from tf2rl_ports.cli.arguments import add_bindings, add_trust, count


def add_commands(commands: argparse._SubParsersAction) -> None:
    evaluate = commands.add_parser("eval", help="play a run's saved policy")
    _add_policy(evaluate)
    evaluate.add_argument(
        "--episodes", type=count, default=10, metavar="N", help="games per task (default: 10)"
    )
    evaluate.add_argument("--seed", type=count, default=0, metavar="S")
    evaluate.add_argument("--video", metavar="FILE", help="film the games, as .mp4 or .gif")
    evaluate.add_argument("--picture", metavar="FILE", help="navigation: draw the paths from above")
    evaluate.add_argument("--json", action="store_true", help="print one JSON object")
    add_bindings(evaluate)
    evaluate.set_defaults(handler=_evaluate)

    export = commands.add_parser("export", help="write a run's policy as a SavedModel, or for LiteRT or ONNX")
    _add_policy(export)
    export.add_argument(
        "folder", metavar="NAME", help="a new or empty folder, or a new .tflite or .onnx file"
    )
    export.set_defaults(handler=_export)

    old = commands.add_parser("import", help="turn a checkpoint of a TF1 original into a run folder")
    old.add_argument("target", metavar="TARGET", help="a preset, a .gin file or a port's name, as for train")
    old.add_argument(
        "old_checkpoint", metavar="OLD_CHECKPOINT", help="the original's folder, or a prefix in it"
    )
    old.add_argument("--out", required=True, metavar="RUN", help="a new run folder")
    old.add_argument("--env", metavar="ID", help="the environment that it was trained on")
    old.add_argument("--seed", type=count, metavar="N", help="the seed for training on")
    old.add_argument("--workers", type=count, metavar="N", help="threads or environments for training on")
    old.add_argument(
        "--gin_file",
        action="append",
        default=[],
        metavar="FILE",
        help="a gin file to apply on top (repeatable)",
    )
    add_bindings(old)
    add_trust(old)
    old.set_defaults(handler=_import)


def _add_policy(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a run folder, or pretrained:PRESET")
    add_trust(parser)
    parser.add_argument(
        "--checkpoint",
        metavar="best|STEP",
        help="the policy of the best evaluation, or of a step (default: the last)",
    )


def _evaluate(args: argparse.Namespace) -> None:
    result = tf2rl_ports.evaluate(
        args.run,
        args.episodes,
        args.seed,
        video=args.video,
        picture=args.picture,
        bindings=args.bindings,
        checkpoint=args.checkpoint,
        trust=args.trust,
    )
    if args.json:
        print(json.dumps({**result.as_dict(), "agent_steps": result.agent_steps}))
    else:
        print(f"{result.text()}\nThat is the policy of step {result.agent_steps:,}.")


def _export(args: argparse.Namespace) -> None:
    folder = tf2rl_ports.export(args.run, args.folder, checkpoint=args.checkpoint, trust=args.trust)
    if folder.is_dir():
        print(f"Exported. Use it with: tf.saved_model.load({str(folder)!r}).act(observations)")
        print((folder / "README.txt").read_text(encoding="utf-8"), end="")
    else:
        print(f"Exported {folder}.")


def _import(args: argparse.Namespace) -> None:
    run = tf2rl_ports.import_checkpoint(
        **{name: value for name, value in vars(args).items() if name != "handler"}
    )
    folder = shlex.quote(str(run.path))
    print(
        f"Imported step {run.agent_steps:,} into {run.path}\n"
        f"  tf2rl-ports eval {folder}\n"
        f"  tf2rl-ports train {folder} --steps N"
    )
