"""Adds a new port's run to `format_1/`. Run it from the repository's root: python -m tests.all_ports.store_run PORT"""

import json
import sys

import tests.conftest  # noqa: F401  (starts TensorFlow as the command does)
import tf2rl_ports
from tests.all_ports.test_stored_runs import STORED, behaviour
from tests.all_ports.tiny import PRESETS, tiny

if __name__ == "__main__":
    known = json.loads((STORED / "behaviour.json").read_text())
    for port in sys.argv[1:]:
        assert not (STORED / port).exists(), "A stored run is never remade."
        portable = [f"{port}.scene_dir = 'tests/navigation'"] if port.startswith("nav_") else []
        run = tf2rl_ports.train(
            PRESETS[port], out=STORED / port, steps=210, bindings=[*tiny(port), *portable]
        )
        (run.path / ".lock").unlink(missing_ok=True)
        known[port] = behaviour(tf2rl_ports.load(run))
    lines = [f'"{port}": {json.dumps(values)}' for port, values in known.items()]
    (STORED / "behaviour.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
