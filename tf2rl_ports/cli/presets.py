"""`list` and `show`."""

import argparse

from tf2rl_ports.cli.arguments import add_configuration


def add_commands(commands: argparse._SubParsersAction) -> None:
    commands.add_parser("list", help="list the presets and the trained policies").set_defaults(handler=_list)
    show = commands.add_parser("show", help="explain every setting, and say what a run needs and reaches")
    add_configuration(show)
    show.set_defaults(handler=_show)


def _list(args: argparse.Namespace) -> None:
    from tf2rl_ports.run.console import aligned
    from tf2rl_ports.training.presets import PRETRAINED, all_presets, all_pretrained

    rows = [("PRESET", "KIND", "ENVIRONMENT", "ABOUT")]
    rows += [
        (preset.name, preset.kind, preset.environment, preset.about) for preset in all_presets().values()
    ]
    print(aligned(rows))
    if shipped := all_pretrained().values():
        print()
        trained = [
            (PRETRAINED + each.preset, f"{each.mean_return:g}", f"{each.agent_steps:,}", each.command)
            for each in shipped
        ]
        print(aligned([("TRAINED POLICY", "RETURN", "STEPS", "MADE BY"), *trained]))


def _show(args: argparse.Namespace) -> None:
    from tf2rl_ports.training.configure import read_target
    from tf2rl_ports.training.show import explained

    flags = {name: getattr(args, name) for name in ("seed", "steps", "env", "workers")}
    target = read_target(args.target, args.gin_file, args.bindings, args.trust)
    print(explained(target.config(flags, args.config, to_train=False), target.preset))
