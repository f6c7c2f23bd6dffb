"""The folder that holds a user's Moorage state."""

import fcntl
import os
from pathlib import Path


def home() -> Path:
    if chosen := os.environ.get("MOORAGE_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_data_path("moorage")


def write_private(path: Path, content: str | bytes, *, replace: bool = True) -> None:
    """Writes a file that only its owner can read. It appears whole or not at all."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    import tempfile  # few commands write, and it is slow to load

    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        try:
            draft.write(content.encode() if isinstance(content, str) else content)
            draft.flush()
            os.fsync(draft.fileno())
            (os.replace if replace else os.link)(draft.name, path)
        finally:
            Path(draft.name).unlink(missing_ok=True)


def is_locked(path: Path) -> bool:
    """Whether a living process holds the file, as the server does its pid file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return False
    except BlockingIOError:
        return True
    return False
