"""`python -m moorage_agent.pods` reads `Berths` from its standard input, and ends with that. The pods go on."""

from __future__ import annotations

import asyncio
import logging
import resource
import sys

from moorage.api.instances.v1.berths_pb2 import Berths
from moorage.wire.messages import from_word
from moorage_agent.pods.agent import ClusterAgent

LONGEST_LINE = 64 << 20


async def _run() -> None:
    lines = asyncio.StreamReader(LONGEST_LINE)
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    await ClusterAgent.run(from_word(Berths, line.decode()) async for line in lines)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    logging.getLogger("asyncssh").setLevel(logging.WARNING)
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    asyncio.run(_run())
