"""Signs what this user's own commands write, with a secret that is kept in the home folder."""

import contextlib
import hmac
import os
import secrets
import sys
import tempfile
from pathlib import Path

HOME_VARIABLE = "TF2RL_PORTS_HOME"


def user_secret(name: str) -> str:
    """Made at its first use. Raises `OSError` if it cannot be kept from other users."""
    path = Path(os.environ.get(HOME_VARIABLE) or Path.home() / ".tf2rl_ports", name)
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        # Of commands that start together, the first link wins, and none sees half a file.
        with (
            tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as new,
            contextlib.suppress(FileExistsError),
        ):
            new.write(secrets.token_hex(16).encode())
            os.link(new.name, path)
    secret, status = os.fsdecode(path.read_bytes().strip()), path.stat()
    if not secret or (sys.platform != "win32" and (status.st_mode & 0o077 or status.st_uid != os.geteuid())):
        raise PermissionError(f"{path} is empty, or open to other users")
    return secret


def signature(text: str) -> str:
    """Empty where no secret can be kept, so that nothing counts as signed there."""
    try:
        key = os.fsencode(user_secret("run_secret"))
    except (OSError, RuntimeError):
        return ""
    return hmac.new(key, text.encode(errors="surrogatepass"), "sha256").hexdigest()


def is_signed(text: str, claimed: object) -> bool:
    return bool(claimed) and hmac.compare_digest(ascii(claimed), ascii(signature(text)))
