"""A pod's log, while the agent that reads it moves between machines."""

import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from moorage.api.logs.v1.agent_pb2 import AppendLogResponse
from moorage_agent.pods.trail import Record, Trail
from moorage_agent.pods.transcript import CUT, OPENING, Reading
from moorage_agent.supervision.folder import AttemptFolder
from moorage_agent.supervision.spool import SpoolWriter, read_spool, spooled_size
from tests.unit.test_pod_logs import reply, stamp


class Scene:
    def __init__(self, disks):
        self.disks, self.count, self.stored, self.point = Path(disks), 0, b"", b""
        self.file = [(stamp(0), OPENING)]

    def print(self, lines):
        for self.count in range(self.count + 1, self.count + lines + 1):  # noqa: B020
            self.file.append((stamp(self.count), b"%d\n" % self.count))

    def rotate(self, keeping):
        self.file = self.file[-keeping:]

    def agent_on(self, machine, *, ships=True):
        """Reads what the kubelet has, and dies."""
        (folder := AttemptFolder(self.disks / machine)).path.mkdir(exist_ok=True)
        trail = Trail(folder, AppendLogResponse(size=len(self.stored), resume_point=self.point))
        spool, reading = SpoolWriter(folder, 1 << 20), Reading(trail.place, spooled_size(folder), has_opening=True)
        for line in reply(self.file, trail.place).splitlines(keepends=True):
            spool.write(reading.feed(line))
            trail.keep(reading.place)
        spool.close()
        if ships and spooled_size(folder) > len(self.stored):
            self.stored += read_spool(folder, len(self.stored), 1 << 20)[0]
            self.point = trail.resume_point(len(self.stored))


def numbers(first, last):
    return b"".join(b"%d\n" % number for number in range(first, last + 1))


def test_an_agent_with_an_empty_disk_goes_on_in_a_log_whose_start_was_rotated_away(tmp_path):
    scene = Scene(tmp_path)
    scene.print(20)
    scene.agent_on("first")
    scene.print(2)
    scene.rotate(keeping=5)
    scene.agent_on("second")
    assert scene.stored == numbers(1, 22)


def test_a_spool_is_kept_for_what_only_it_has_unless_another_agent_has_gone_on(tmp_path):
    for stand_in, expected in ((None, numbers(1, 30)), ("second", numbers(1, 5) + CUT + numbers(28, 30))):
        (disks := tmp_path / str(stand_in)).mkdir()
        scene = Scene(disks)
        scene.print(5)
        scene.agent_on("first")
        scene.print(24)
        scene.agent_on("first", ships=False)
        scene.rotate(keeping=2)
        if stand_in:
            scene.agent_on(stand_in)
        scene.print(1)
        scene.agent_on("first")
        assert scene.stored == expected


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 40), st.sampled_from("abc"), st.booleans()), max_size=8))
def test_however_it_moves_no_line_comes_twice_and_each_gap_is_marked(steps):
    with tempfile.TemporaryDirectory() as disks:
        scene = Scene(disks)
        for lines, keeping, machine, ships in (*steps, (1, 99, "a", True)):
            scene.print(lines)
            scene.rotate(keeping)
            scene.agent_on(machine, ships=ships)
    stretches = [list(map(int, part.split())) for part in scene.stored.split(CUT)]
    seen = [number for stretch in stretches for number in stretch]
    assert (seen, seen[-1]) == (sorted(set(seen)), scene.count)
    assert all(stretch == list(range(stretch[0], stretch[-1] + 1)) for stretch in filter(None, stretches))
    assert stretches[0][:1] in ([], [1])


def test_a_resume_point_never_lies_beyond_the_bytes_that_it_is_stored_with(tmp_path, monkeypatch):
    monkeypatch.setattr("moorage_agent.pods.trail.MAX_PLACES", 8)
    trail = Trail(AttemptFolder(tmp_path), None)
    for tick in range(1, 100):
        trail.keep(trail.place._replace(stamp=stamp(tick), offset=tick * 10))
    offsets = [Record.decoded(trail.resume_point(size)).place.offset for size in (5, 500, 985, 995)]
    assert (offsets[0], offsets[1] <= 500, offsets[2] <= 985, offsets[3]) == (0, True, True, 990)
