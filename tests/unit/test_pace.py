import asyncio

import pytest

from moorage.wire.pace import BURST, BUSY_SHARE, LONGEST_REST, Pace


@pytest.fixture
def rests_of(monkeypatch):
    """The rest before each round, on a clock that moves only when told to."""

    async def play(work, gaps):
        pace, rests, now = Pace(), [], [0.0]

        async def sleep(seconds):
            now[0] += seconds

        with monkeypatch.context() as patched:
            patched.setattr(asyncio.get_running_loop(), "time", lambda: now[0])
            patched.setattr(asyncio, "sleep", sleep)
            for gap in gaps:
                now[0] = ready = now[0] + gap
                await pace.rest()
                rests.append(now[0] - ready)
                with pace.working():
                    now[0] += work
        return rests

    return play


async def test_a_loop_with_time_to_spare_never_waits(rests_of):
    assert not any(await rests_of(0.02, [0.1] * 100))


async def test_a_burst_passes_at_once_and_then_the_loop_works_its_share(rests_of):
    rests = await rests_of(0.02, [0] * 100)
    assert not any(rests[:5])
    assert 0.02 / (0.02 + rests[-1]) == pytest.approx(BUSY_SHARE)


async def test_a_slow_round_delays_the_next_only_a_little_and_is_soon_forgotten(rests_of):
    assert await rests_of(60, [0, 0, BURST]) == [0, LONGEST_REST, 0]
