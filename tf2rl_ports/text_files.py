"""Reads a configuration file however an editor saved it."""

import codecs
from pathlib import Path

from tf2rl_ports.errors import BadInput

MAX_CONFIG_BYTES = 1024 * 1024

# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
]


def read_config_text(path: Path) -> str:
    """The text with plain newlines and spaces, from UTF-8, UTF-16, UTF-32 or a Western Windows encoding."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from error
    if len(data) > MAX_CONFIG_BYTES:
        raise BadInput(f"{path} is over the limit of 1 MiB for a configuration.")
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ").rstrip("\x1a")
    raise BadInput(f"{path} is not text. Save it as UTF-8.")


def _likely_encodings(data: bytes) -> list[str]:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return [encoding]
    if b"\0" in data[:2]:
        return ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    return ["utf-8", "cp1252"]
