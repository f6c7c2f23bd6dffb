"""What is where in the server's home."""

from pathlib import Path

SERVICES = (
    "accounts", "offers", "instances", "volumes", "jobs", "logs", "proxy", "metrics", "ledger", "gateway", "console",
)  # fmt: skip
WITH_DATABASE = tuple(name for name in SERVICES if name not in ("gateway", "console"))
KEYS = ("service", "encryption", "installation")


class Layout:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.config = home / "config.yml"
        self.flags = home / "flags.json"
        self.keys = home / "keys"
        self.databases = home / "db"
        self.blobs = home / "blobs"
        self.scratch = home / "scratch"
        self.hosts = home / "hosts"
        self.logs = home / "logs"
        self.run = home / "run"
        self.settings = self.run / "settings.json"
        self.ready = self.run / "ready"

    def create(self) -> None:
        """Private even where the home itself is not."""
        self.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.keys, self.databases, self.blobs, self.scratch, self.hosts, self.logs, self.run):
            folder.mkdir(mode=0o700, exist_ok=True)

    def key_file(self, name: str) -> Path:
        return self.keys / f"{name}.key"

    def pid_file(self, process: str) -> Path:
        return self.home / f"{process}.pid"

    def log_file(self, process: str) -> Path:
        return self.logs / f"{process}.log"


def socket_of(service: str) -> str:
    """Relative to `run`, where every process works, since a socket's whole path may have only 107 bytes."""
    return f"{service}.sock"
