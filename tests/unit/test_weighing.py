import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api.jobs.v1.runs_pb2 import ApplyRunRequest
from moorage_chassis.rpc.weighing import has_more_values


def test_every_kind_of_value_counts_once_at_any_depth():
    group = {"commands": ["x" * 300, ""], "nodes": -1, "resources": {"shm_size": 1.5}}  # 6 values with itself
    raw = ApplyRunRequest(project="main", spec={"groups": [group] * 10, "env": {"A": "1"}}).SerializeToString()
    count = 2 + 6 * 10 + 3

    assert has_more_values(raw, ApplyRunRequest.DESCRIPTOR, count - 1)
    assert not has_more_values(raw, ApplyRunRequest.DESCRIPTOR, count)


@pytest.mark.parametrize("entry", [b"\x12\x00", b"\x78\x00", b"\x7b\x7c"], ids=["again", "unknown", "groups"])
def test_values_count_even_where_the_parser_would_merge_or_set_them_aside(entry):
    assert has_more_values(entry * 101, ApplyRunRequest.DESCRIPTOR, 100)


@given(st.binary(max_size=60))
def test_malformed_bytes_are_left_to_the_parser(raw):
    assert not has_more_values(b"\x0a\x7f" + bytes(127) + raw, ApplyRunRequest.DESCRIPTOR, 61)
