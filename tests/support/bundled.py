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

    everything = asyncio.gather(*map(serve, network.listen))
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, everything.cancel)
    with suppress(asyncio.CancelledError):
        await everything


if __name__ == "__main__":
    layout = Layout(home())
    layout.create()
    os.chdir(layout.run)
    log_as_json("info")
    asyncio.run(main(layout, Network(**json.loads(sys.argv[1]))))
