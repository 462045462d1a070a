"""Reads a text file however an editor or a spreadsheet saved it."""

from pathlib import Path

import charset_normalizer

from tf2rl_ports.errors import BadInput

MAX_CONFIG_BYTES = 1024 * 1024

# Latin-1 takes any bytes, so there is always a match.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def decode(data: bytes) -> str:
    """Text with plain newlines and no byte-order mark, from UTF-8, UTF-16, UTF-32 or Windows-1252."""
    matches = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=10.0, preemptive_behaviour=False
    )
    return str(matches.best()).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def read_text(path: Path) -> str:
    """For logs, which may have been saved again by a spreadsheet. Raises `OSError`."""
    return decode(path.read_bytes())


def read_config_text(path: Path) -> str:
    """Also limits the size, and makes non-breaking spaces plain."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise BadInput(f"{path} is over the limit of 1 MiB for a configuration.")
    text = decode(data)
    if "\0" in text:
        raise BadInput(f"{path} is not text. Save it as UTF-8.")
    return text.replace("\xa0", " ")
