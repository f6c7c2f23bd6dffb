import asyncio

import pytest

from moorage_chassis.rpc.lull import Lull


@pytest.mark.parametrize(
    ("calls", "end"), [((), 1), ((0.5, 1.2, 2), 2.9), ((0.5, 2), 1.4), ([each / 2 for each in range(100)], 10)]
)
async def test_a_server_waits_for_a_second_without_calls_but_not_for_ever(monkeypatch, calls, end):
    lull, now = Lull(), [0.0]

    async def sleep(seconds):
        now[0] = round(now[0] + seconds, 1)
        if now[0] in calls:
            lull.note_call()

    with monkeypatch.context() as patched:
        patched.setattr(asyncio, "sleep", sleep)
        await lull.wait()
    assert now[0] == end
