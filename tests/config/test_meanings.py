import runpy

import pytest

from tests.support import ROOT
from tf2rl_ports.cli.main import main
from tf2rl_ports.training.configure import read_target
from tf2rl_ports.training.registry import PORTS, get_port

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "write_settings_tables.py"))


def test_every_setting_and_every_parameter_of_a_part_has_a_meaning_of_one_line():
    rows = {port: SCRIPT["rows_of"](get_port(port).settings_type) for port in PORTS}
    meanings = {f"{port}: {row[0]}": row[2] for port in PORTS for row in rows[port]}
    assert [name for name, meaning in meanings.items() if not 0 < len(meaning) <= 118] == []


@pytest.mark.parametrize("target", ["dqn/cartpole_corrected", "tests.config.hill_climbing:HillClimbing"])
def test_show_explains_each_line_and_is_itself_a_gin_file(target, tmp_path, capsys, notices):
    assert main(["show", target]) == 0
    shown = capsys.readouterr().out
    lines = shown.splitlines()
    bound = [index for index, line in enumerate(lines) if line and not line.startswith(("#", "tf2rl_ports."))]
    assert len(bound) > 10 and all(lines[index - 1].startswith("# ") for index in bound)
    assert "\n# Seeds every random stream.\n" in shown
    assert ("if it is not changed: a return of 500" in shown) == target.startswith("dqn")
    (tmp_path / "shown.gin").write_text(shown)
    assert read_target(tmp_path / "shown.gin").config({}) == read_target(target).config({})
    assert "no effect" not in notices.text
