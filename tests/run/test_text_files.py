import pytest

from tf2rl_ports.config.text_files import decode, read_config_text
from tf2rl_ports.errors import BadInput

WESTERN = [
    "x\xa0=\xa03\n",
    "\n# \xe0\n",
    "# \xb15 \xb0C \xb5 \xb2\n",
    "dqn.grad_clip_flg = 'norm'\n# 3 \xd7 2\n",
    "# it\u2019s \u2026\n\n",
    "nav_a3c.scene_dir = 'C:/Users/Jos\xe9/donn\xe9es'",
    "# coding: latin-1\nx = '\u20ac'\n",
    "agent_steps,task\n" + "1,hall\n" * 20_000 + "2,k\xfcche\n",
]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-32"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
def test_text_comes_back_from_every_encoding(encoding, newline):
    for text in [*WESTERN, *(["# \u03b3 \u65e5\u672c\u8a9e\nx = 1\n"] if encoding in UNICODE else []), ""]:
        assert decode(text.replace("\n", newline).encode(encoding)) == text


@pytest.mark.parametrize("damage", [b"\0" * 64, b"\x81\xff", b"k\xc3"])
def test_damage_in_a_log_spares_its_other_rows(damage):
    assert decode(b"steps,return\n1,2.5\n" + damage).startswith("steps,return\n1,2.5\n")


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"PK\3\4\x14\0\0\0\x08\0", bytes(9), "x = 1".encode("utf-16-le")],
)
def test_a_binary_file_is_no_configuration(data, tmp_path):
    (tmp_path / "a.gin").write_bytes(data)
    with pytest.raises(BadInput, match="not text"):
        read_config_text(tmp_path / "a.gin")
