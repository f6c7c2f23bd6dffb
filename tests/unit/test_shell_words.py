"""A sweep's values against real shells."""

import os
import random
import shlex
import subprocess

import pytest

from moorage.api.jobs.v1.batch_pb2 import Axis, SweepSpec
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.service_rules import violations_of_run
from moorage.wire.sweeps import member_spec
from moorage_agent.runtimes.script import shell_argv

PIECES = [
    *" \t\n'\"`\\$*?[]{}()<>|&;#~!=,%-./",
    *("a", "2", "é", "EOF", "if", "$HOME", "$(touch ran)", "`touch ran`", "; touch ran", "${{ matrix.x }}", "\\n"),
]
# `show` prints each of its arguments in brackets. @ stands for the reference, and in the output for the value.
PLACES = {
    "show @": "[@]",
    "show --rate=@ @@ last": "[--rate=@][@@][last]",
    'show "@" "it\'s @."': "[@][it's @.]",
    "show '@' 'a \"@\" \\' @": '[@][a "@" \\][@]',
    "show \\' @ \\\" '$'@": "['][@][\"][$@]",
    'show "$(show @)" "$(show "@" \'@\') @"': "[[@]][[@][@] @]",
    'show "`show @` @"': "[[@] @]",
    'show "$( (show @); show @)" "$((1 << 2)) @"': "[[@][@]][4 @]",
    'show "$(case a in a) show @;; esac) @" "$(echo in case it is in) @"': "[[@] @][in case it is in @]",
    'KNOWN=k; show $KNOWN@ "$KNOWN@" ${UNSET:-@} "${UNSET:-@}"': "[k@][k@][@][@]",
    'COPY=@; show "$COPY"; for each in @; do show "$each"; done': "[@][@]",
    "show @>out; cat out": "[@]",
    "show a # it's @\nshow @ a#'@'": "[a][@][a#@]",
    'cat <<EOF\n@\n"@" it\'s $(show @)\nEOF\nshow @': '@\n"@" it\'s [@]\n[@]',
    "cat <<-A; cat <<'B' # it's\n\t'@\n\tA\n\"\nB\nshow @": "'@\n\"\n[@]",
    'show "$(cat <<EOF\n@.\nEOF\n)" @': "[@.][@]",
}
BASH_PLACES = {
    "show $'it\\'s @\\t' @": "[it's @\t][@]",
    "show {a,@}; cat <<<@": "[a][@]@\n",
}


def sweep(commands, values, **keys):
    commands = [command.replace("@", "${{ matrix.x }}") for command in commands]
    return RunSpec(commands=commands, sweep=SweepSpec(matrix=[Axis(name="x", values=values)]), **keys)


def output_of(spec, index, folder):
    member = member_spec(spec, index)
    member.stop_signal = "SIGINT"
    member.commands.insert(0, """show() { printf '[%s]' "$@"; }""")
    environment = {"PATH": os.defpath, **member.env}
    return subprocess.run(shell_argv(member), env=environment, cwd=folder, capture_output=True, check=False).stdout


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_any_value_reaches_a_command_as_one_word(shell, tmp_path):
    chance, places = random.Random(shell), PLACES | (BASH_PLACES if shell == "bash" else {})
    values = ["", "a,b", *PIECES, *("".join(chance.choices(PIECES, k=chance.randint(2, 8))) for _ in range(25))]
    spec = sweep([f"{place}\nprintf '\\0'" for place in places], values, shell=shell)
    assert not violations_of_run(spec)
    for index, value in enumerate(values):
        outputs = dict(zip(places, output_of(spec, index, tmp_path).decode().split("\0"), strict=False))
        assert outputs == {place: output.replace("@", value) for place, output in places.items()}, shlex.quote(value)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_plain_value_works_in_arithmetic_and_in_a_quoted_here_document(shell, tmp_path):
    spec = sweep(["show $((@ * (@ + 1))) @", "cat <<'EOF'\n$a@x\nEOF"], ["6"], shell=shell)
    assert not violations_of_run(spec)
    assert output_of(spec, 0, tmp_path) == b"[42][6]$a6x\n"


def test_a_value_that_starts_a_command_is_a_programs_name(tmp_path):
    spec = sweep(["@ one 2>/dev/null || show $?"], ["show", "a=b", "if"])
    assert [output_of(spec, index, tmp_path) for index in range(3)] == [b"[one]", b"[127]", b"[127]"]


def test_a_plain_value_is_written_out_and_an_entrypoint_gets_any_as_it_is():
    assert member_spec(sweep(["train --lr @"], ["1e-3"]), 0).commands == ["train --lr 1e-3"]
    assert member_spec(sweep(["--say=@"], ["it's so"], entrypoint="echo"), 0).commands == ["--say=it's so"]


@pytest.mark.parametrize(
    ("command", "keys", "message"),
    [
        ("cat <<'EOF'\n@\nEOF", {}, "in a quoted here-document"),
        ("echo $((@ + 1))", {}, "in arithmetic"),
        ("echo \\@", {}, "right after `\\` or `$`"),
        ("echo @", {"shell": "/usr/bin/fish"}, "for a `shell` that is not like sh"),
    ],
)
def test_a_place_that_cannot_take_a_value_is_refused(command, keys, message):
    (violation,) = violations_of_run(sweep([command], ["plain", "two words"], **keys))
    assert (violation.field, message in violation.message) == ("commands[0]", True)
