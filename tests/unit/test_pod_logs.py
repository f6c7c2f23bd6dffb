"""A pod's log, read in pieces and more than once."""

from hypothesis import given
from hypothesis import strategies as st

from moorage_agent.pods.transcript import CUT, OPENING, Place, Reading

TEXTS = st.lists(st.sampled_from([b" ", b"a", b"\xff", b"moorage: ", b"\r"]), max_size=6).map(b"".join)


def stamp(tick):
    return f"2026-01-01T00:00:{tick // 4:02}.{tick % 4:09}Z"


def reply(lines, place):
    """As a kubelet answers."""
    return b"".join(f"{time} ".encode() + text for time, text in lines if time[:19] >= place.second[:19])


@given(st.lists(st.tuples(st.integers(0, 3), TEXTS), max_size=20), TEXTS, st.booleans(), st.data())
def test_readings_that_break_off_anywhere_add_up_to_the_jobs_bytes(steps, unended, has_opening, data):
    lines, tick = [(stamp(0), OPENING)] * has_opening, 0
    for step, text in steps:
        lines.append((stamp(tick := tick + step), text + b"\n"))
    lines += [(stamp(tick), unended)] * bool(unended)
    place, output = Place(), b""
    for is_last in [False] * data.draw(st.integers(0, 4)) + [True]:
        rest, reading = reply(lines, place), Reading(place, len(output), has_opening=has_opening)
        rest = rest if is_last else rest[: data.draw(st.integers(0, len(rest)))]
        while rest:
            size = data.draw(st.integers(1, 80))
            output, rest = output + reading.feed(rest[:size]), rest[size:]
        place = reading.place if data.draw(st.booleans()) or not place.stamp else place  # a crash may lose the newest
    assert output + reading.finish() == b"".join(text for _, text in lines[has_opening:])


def test_a_log_that_was_rotated_meanwhile_is_marked_once():
    first = Reading(Place(), 0, has_opening=True)
    output = first.feed(reply([(stamp(0), OPENING), (stamp(1), b"one\n")], Place()))
    newest = [(stamp(9), b"nine\n")]
    second = Reading(first.place, len(output), has_opening=True)
    output += second.feed(reply(newest, first.place))
    last = Reading(second.place, len(output), has_opening=True)
    output += last.feed(reply([*newest, (stamp(10), b"ten\n")], second.place)) + last.finish()
    assert output == b"one\n" + CUT + b"nine\nten\n"


def test_a_log_without_its_start_or_without_any_line_is_marked():
    assert Reading(Place(), 0, has_opening=True).feed(reply([(stamp(5), b"late\n")], Place())) == CUT + b"late\n"
    assert Reading(Place(stamp(1), 0), 4, has_opening=True).finish() == CUT


def test_text_without_a_time_is_neither_output_nor_a_place():
    place, again = Place(stamp(5), 100), reply([(stamp(5), b"done\n"), (stamp(6), b"more\n")], Place())
    reading = Reading(place, 105, has_opening=True)
    assert reading.feed(b"\xbf it/s tail of a bar\n" + again) == b"more\n"
    assert (reading.place.stamp, reading.has_failed) == (stamp(6), False)
    assert reading.feed(b"failed to create fsnotify watcher: too many open files") == b""
    assert (reading.place.stamp, reading.has_failed) == (stamp(6), True)


def test_a_jump_in_time_is_marked_only_after_a_flood_that_fills_a_file():
    for lines, note in ((30_000, CUT), (3_000, b"")):
        reading = Reading(Place(), 0, has_opening=False)
        reading.feed(reply([(stamp(0), b"x" * 99 + b"\n")] * lines, Place()))
        assert reading.feed(reply([(stamp(12), b"later\n")], Place())) == note + b"later\n"
