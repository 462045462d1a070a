"""Logs that an editor or a spreadsheet has saved again give the same figures."""

import tracemalloc

import pytest

from tf2rl_ports.config.text_files import read_rows
from tf2rl_ports.errors import BadInput

LOG = "agent_steps,task,mean_return,seconds\n1000,Café,-1.125,0.50\n12000,Café,1234.5,7.25\n"
SEMICOLONS = LOG.replace(",", ";")
FORMS = {
    "as written": LOG.encode(),
    "no last newline": LOG.rstrip().encode(),
    "byte-order mark": LOG.encode("utf-8-sig"),
    "UTF-16 with tabs": LOG.replace(",", "\t").encode("utf-16"),
    "Windows": LOG.replace("\n", "\r\n").encode("cp1252"),
    "semicolons": SEMICOLONS.encode(),
    "decimal commas": SEMICOLONS.replace(".", ",").encode(),
    "German thousands": SEMICOLONS.replace(".", ",")
    .replace("000;", ".000;")
    .replace("1234", "1.234")
    .encode(),
    "English thousands": LOG.replace("12000", '"12,000"').replace("1234.5", '"1,234.50"').encode(),
    "a title and empty rows": f"sep=;\nMy run;;;\n\n{SEMICOLONS};;;\n\n".encode(),
    "a tidied header": LOG.replace("agent_steps,task", "Agent Steps, Task").encode(),
}


def read(tmp_path, data, growing=False):
    (tmp_path / "evals.csv").write_bytes(data)
    return read_rows(tmp_path / "evals.csv", ("agent_steps", "mean_return"), growing=growing)


@pytest.mark.parametrize("growing", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_the_same_rows(tmp_path, form, growing):
    rows, unreadable = read(tmp_path, FORMS[form], growing)
    assert (rows["agent_steps"].tolist(), rows["mean_return"].tolist()) == ([1000, 12_000], [-1.125, 1234.5])
    assert (rows["task"].tolist(), unreadable) == (["Café"] * 2, 0)


@pytest.mark.parametrize("row", ["13000,,12", "13000,,12,5,8,25\n", "13000,,#VALUE!,8.25\n"])
def test_a_cut_or_slipped_row_is_counted_and_never_misread(tmp_path, row):
    rows, unreadable = read(tmp_path, (LOG + row).encode())
    assert (rows["mean_return"].tolist(), unreadable) == ([-1.125, 1234.5], 1)


def test_a_missing_column_is_named_beside_the_header(tmp_path):
    with pytest.raises(BadInput, match=r"lacks the column mean_return\. It has: agent_steps, task, x,"):
        read(tmp_path, SEMICOLONS.replace("mean_return", "x").encode())


def test_many_rows_and_one_long_cell_take_little_memory(tmp_path):
    data = (LOG + f"1,{'x' * 120_000},1,1\n" + "5,,1.5,0.25\n" * 100_000).encode()
    tracemalloc.start()
    rows, _ = read(tmp_path, data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(rows) == 100_003 and peak < 120 * len(rows)
