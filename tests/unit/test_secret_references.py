import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.config.loading import Choices, load
from moorage.errors import InvalidArgument
from moorage.wire.references import SECRETS, Reference
from moorage.wire.spec_rules import secrets_named_in
from moorage.wire.sweeps import member_spec
from moorage_jobs.project_secrets import filled_texts

TASK = "type: task\nimage: private\n"
LITERAL = "${{ secrets.a }}"
TEXTS = st.lists(st.sampled_from(["$", "{{", "}}", " ", "secrets.a", "{{ secrets.a }}", LITERAL, "\\1"])).map("".join)


@pytest.fixture
def read(tmp_path):
    def read(text, warn=pytest.fail, **variables):
        (file := tmp_path / "run.yml").write_text(text)
        return load(file, Choices(variables=variables), warn)[0]

    return read


@given(st.lists(TEXTS | st.just(Reference("a"))), TEXTS)
def test_texts_stay_texts_whatever_they_are_joined_to(pieces, value):
    expected = "".join(value if isinstance(piece, Reference) else piece for piece in pieces)
    assert SECRETS.fill(SECRETS.join(pieces), {"a": value}) == expected


@given(TEXTS, TEXTS)
def test_a_sweeps_values_never_make_a_reference(first, second):
    matrix = [{"name": "x", "values": [first]}, {"name": "y", "values": [second]}]
    spec = RunSpec(env={"A": "${{ matrix.x }}${{ matrix.y }}${{ secrets.b }}"}, sweep={"matrix": matrix})
    env = filled_texts(member_spec(spec, 0), {"b": "!"}).env
    assert (env["A"], env["MOORAGE_MATRIX_X"]) == (f"{first}{second}!", first)


def test_only_what_the_file_writes_is_a_reference(read):
    env = "env: [SHELL_OWN, 'TOKEN=$$${{ secrets.b }}', 'ESCAPED=$${{ secrets.a }}']\n"
    auth = "registry_auth: {username: '${{ env.SHELL_OWN }}', password: '${{ env.TOKEN }}${{ env.ESCAPED }}'}"
    spec = read(TASK + env + auth, SHELL_OWN=LITERAL)
    assert secrets_named_in(spec) == ["b", "b"]
    filled = filled_texts(spec, {"b": "!"})
    assert dict(filled.env) == {"TOKEN": "$!", "ESCAPED": LITERAL}
    assert (filled.registry_auth.username, filled.registry_auth.password) == (LITERAL, f"$!{LITERAL}")


def test_a_reference_in_commands_stays_and_gets_advice(read):
    warnings = []
    spec = read(TASK + f"commands:\n- echo '{LITERAL}'", warnings.append)
    assert (spec.commands, secrets_named_in(spec)) == ([f"echo '{LITERAL}'"], [])
    (warning,) = warnings
    assert "run.yml:4: warning:" in warning
    assert f"Add `NAME={LITERAL}` to `env`, and write `$NAME`" in warning


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"type: fleet\nenv: ['A={LITERAL}']", "only runs get secrets"),
        (f"{TASK}env: ['A={LITERAL * 101}']", "may use secrets at most 100 times"),
    ],
    ids=["fleet", "too many"],
)
def test_a_reference_that_would_not_work_is_refused(read, text, message):
    with pytest.raises(InvalidArgument, match=message):
        read(text)
