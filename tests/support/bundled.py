"""`python bundled.py NETWORK`: one replica of every service, each as `moorage serve` would run it.

They share a process, since starting eleven would take most of a test's time.
"""

import asyncio
import json
import os
import signal
import sys
from contextlib import suppress

from moorage.home import home
from moorage_chassis.telemetry import log_as_json
from moorage_server import wiring
from moorage_server.layout import Layout
from moorage_server.network import Network
from moorage_server.settings import read_settings


async def main(layout, network):
    async def serve(name):
        async with wiring.hosting([name], layout, read_settings(layout, {}), network):
            await asyncio.Event().wait()

    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    with suppress(asyncio.CancelledError):
        async with asyncio.TaskGroup() as services:  # `gather` would let the first to stop cut the others' grace short
            for name in network.listen:
                services.create_task(serve(name))


if __name__ == "__main__":
    layout = Layout(home())
    layout.create()
    os.chdir(layout.run)
    log_as_json("info")
    asyncio.run(main(layout, Network(**json.loads(sys.argv[1]))))
