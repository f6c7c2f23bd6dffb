"""The agent's token, which the server renews after it has rotated its signing key."""

from __future__ import annotations

import logging
from contextlib import suppress
from pathlib import Path

from moorage.home import write_private
from moorage_agent.config import Config

log = logging.getLogger(__name__)


class Credential:
    """A renewal is kept beside the token that it replaces, so one from an earlier membership is never used."""

    def __init__(self, config: Config) -> None:
        self._file = Path(config.state, "token")
        self._first = self.token = config.token
        with suppress(OSError, ValueError):
            replaced, renewed = self._file.read_text().split()
            self.token = renewed if replaced == self._first else self._first

    def renew(self, token: str) -> None:
        """Only once it is stored, since the server offers it until it is used."""
        try:
            write_private(self._file, f"{self._first}\n{token}\n")
        except OSError as error:
            log.warning("cannot keep a renewed token: %s", error)
        else:
            self.token = token
