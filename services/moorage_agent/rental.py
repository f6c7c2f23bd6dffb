"""What only a rented machine does: it heeds a spot notice, and shuts down once it is idle and abandoned."""

from __future__ import annotations

import asyncio
import http.client
import logging
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from urllib.parse import urlsplit

from moorage_agent.programs import find_program

log = logging.getLogger(__name__)

NOTICE_POLL = 2.0
ANSWER_TIMEOUT = 2.0
SHUTDOWN_POLL = 1.0
SHUTDOWN_PATIENCE = 60.0


async def await_notice(style: str, address: str) -> None:
    """Returns once the provider has said that it will take the machine back."""
    while True:
        with suppress(OSError, http.client.HTTPException):
            if await asyncio.to_thread(_STYLES[style], address):
                return
        await asyncio.sleep(NOTICE_POLL)


async def shut_down_when(is_due: Callable[[], bool]) -> None:
    """Its disk survives, with every result on it, and the server starts it again if it needs them."""
    while True:
        await asyncio.sleep(SHUTDOWN_POLL)
        if is_due():
            log.warning("shutting down, since no job runs and the server has been away for too long")
            command = [find_program("shutdown") or "shutdown", "-h", "now"]
            await asyncio.to_thread(subprocess.run, command, stdin=subprocess.DEVNULL, check=False)
            await asyncio.sleep(SHUTDOWN_PATIENCE)


def _has_ec2_notice(address: str) -> bool:
    with closing(http.client.HTTPConnection(urlsplit(address).netloc, timeout=ANSWER_TIMEOUT)) as link:
        link.request("PUT", "/latest/api/token", headers={"X-aws-ec2-metadata-token-ttl-seconds": "60"})
        reply = link.getresponse()
        if reply.status != http.client.OK:
            return False
        link.request(
            "GET", "/latest/meta-data/spot/instance-action", headers={"X-aws-ec2-metadata-token": reply.read()}
        )
        return link.getresponse().status == http.client.OK


def _has_gce_notice(host: str) -> bool:
    with closing(http.client.HTTPConnection(host, timeout=ANSWER_TIMEOUT)) as link:
        link.request("GET", "/computeMetadata/v1/instance/preempted", headers={"Metadata-Flavor": "Google"})
        reply = link.getresponse()
        return reply.status == http.client.OK and reply.read().strip() == b"TRUE"


_STYLES = {"ec2": _has_ec2_notice, "gce": _has_gce_notice}
