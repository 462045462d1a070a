"""Adds the policy of a finished run to the package, as `pretrained:<its preset>`.

python scripts/add_pretrained.py RUN --command "tf2rl-ports train dqn/pong_corrected --seed 0" --commit fe1ef91
"""

import argparse
import dataclasses
import io
import json
import sys
from pathlib import Path

import tf2rl_ports
from tf2rl_ports.errors import BadInput, exit_code_of
from tf2rl_ports.run.checkpoints import write_state
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training import presets
from tf2rl_ports.training.saved import find_policy


def add(run: Path, command: str, commit: str, checkpoint: str | None, episodes: int) -> presets.Pretrained:
    summary = RunSummary.read(run)
    if summary.status != "finished" or not summary.preset:
        raise BadInput(f"{run} is not a finished run of a preset.")
    saved, packed = find_policy(run, checkpoint), io.BytesIO()
    about = {"port": saved.port, "config": saved.config_text, "agent_steps": saved.agent_steps}
    write_state(packed, {**about, "policy": saved.state})
    others = [each for each in presets.all_pretrained().values() if each.preset != summary.preset]
    total = len(packed.getbuffer()) + sum(each.path.stat().st_size for each in others)
    if total > presets.MAX_PRETRAINED_BYTES:
        raise BadInput(
            f"The policies would take {total:,} bytes, and may take {presets.MAX_PRETRAINED_BYTES:,}."
        )
    score = round(tf2rl_ports.evaluate(run, episodes, checkpoint=checkpoint).mean_return, 2)
    entry = presets.Pretrained(
        summary.preset,
        command,
        summary.seed,
        commit,
        checkpoint or "last",
        saved.agent_steps,
        score,
        episodes,
    )
    entry.path.parent.mkdir(parents=True, exist_ok=True)
    entry.path.write_bytes(packed.getbuffer())
    entry.path.with_suffix(".json").write_text(json.dumps(dataclasses.asdict(entry), indent=2) + "\n")
    return entry


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--command", required=True, help="the command that trained it")
    parser.add_argument("--commit", required=True, help="the commit that it ran on")
    parser.add_argument("--checkpoint", help="best or a step (default: the last)")
    parser.add_argument("--episodes", type=int, default=10, help="games for the recorded score")
    print(add(**vars(parser.parse_args())))
    return 0


if __name__ == "__main__":
    sys.exit(exit_code_of(main))
