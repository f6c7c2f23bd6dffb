"""Sweeps, pipelines and schedules, from a file to specs."""

from pathlib import Path

import pytest
import yaml

from moorage.api.jobs.v1.batch_pb2 import CONDITION_EITHER, CONDITION_FAILURE, Dependency
from moorage.cli.flags import keys_of
from moorage.config.loading import Choices, load, specs_of
from moorage.config.reader import read_content
from moorage.errors import InvalidArgument
from moorage.wire.pipelines import in_order
from moorage.wire.sweeps import member_count, member_spec

TASK = "type: task\ncommands: [x]\n"
EXAMPLES = Path(__file__).parents[2] / "examples"


def specs(text, **flags):
    choices = Choices(keys=keys_of(flags), use_profile=False)
    return specs_of(read_content(text.encode(), "f.yml"), Path("/project"), choices, print)


def graph(**needs):
    return "---\n".join(f"{TASK}name: {name}\ndepends_on: {others}\n" for name, others in needs.items())


def test_a_matrix_keeps_what_was_typed():
    (spec,) = specs(TASK + "matrix: {on: [1e-3, 0.10, 007, no, null, 22:22, '']}")
    assert [(axis.name, axis.values) for axis in spec.sweep.matrix] == [
        ("on", ["1e-3", "0.10", "007", "no", "null", "22:22", ""])
    ]


def test_members_are_each_combination_with_the_last_key_changing_fastest():
    text = "type: task\nmatrix: {a: [1, 2], b: [x, y z]}\nenv: ['B=<${{matrix.b}}>']\ncommands: ['go ${{ matrix.a }}']"
    (spec,) = specs(text, env=("A=${{ matrix.a }}",))
    members = [member_spec(spec, index) for index in range(member_count(spec.sweep))]
    assert [(*each.commands, each.env["A"], each.env["B"], each.env["MOORAGE_SWEEP_INDEX"]) for each in members] == [
        ("go 1", "1", "<x>", "0"),
        ("go 1", "1", "<y z>", "1"),
        ("go 2", "2", "<x>", "2"),
        ("go 2", "2", "<y z>", "3"),
    ]


def test_an_array_counts_from_zero_in_each_group():
    (spec,) = specs("type: task\narray: 100000\ngroups: [{commands: ['go ${{ matrix.index }}']}]")
    assert member_spec(spec, 99_999).groups[0].commands == ["go 99999"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("aa", [Dependency(run="aa")]),
        ("{run: aa, on: failure}", [Dependency(run="aa", on=CONDITION_FAILURE)]),
        ("[aa, {run: bb, on: either}]", [Dependency(run="aa"), Dependency(run="bb", on=CONDITION_EITHER)]),
    ],
)
def test_depends_on_is_a_name_an_entry_or_a_list_even_after_a_rewrite_as_yaml_1_1(written, meant):
    text = f"{TASK}depends_on: {written}"
    assert list(specs(text)[0].depends_on) == meant
    assert list(specs(yaml.safe_dump(yaml.safe_load(text), sort_keys=False))[0].depends_on) == meant


def test_a_graph_is_ordered_by_what_it_needs_and_then_as_written():
    assert in_order(specs(graph(last="[mid, outside]", mid="first", other="[]", first="[]"))) == [2, 3, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("type: task\ncommands:\n- go ${{ matrix.x }}", "3: `commands[0]` has `${{ matrix.x }}`, which needs a task"),
        ("type: task\narray: 2\ncommands:\n- go ${{ matrix.x }}", "4: `commands[0]` has `matrix.x`, and the sweep has"),
        ("type: task\narray: 2\ncommands:\n- go $${{ matrix.index }}", "4: `commands[0]` has `$${{ matrix`"),
        (TASK + "array: 2\nname: a-${{ matrix.index }}", "4: `name` has `${{ matrix.index }}`, which works only in"),
        (TASK + "array: 2\nworking_dir: ${{ matrix.index }}", "4: `working_dir` has `${{ matrix.index }}`, which"),
        (TASK + "array: 2\nresources:\n  gpu: ${{ matrix.index }}", "5: `resources.gpu` has `${{ matrix.index }}`"),
        (TASK + "array: 2\nenv:\n  A${{ matrix.index }}: a", "4: `env` has `${{ matrix.index }}`, which works only"),
        (TASK + "matrix:\n  lr: 1, 2", "4: `matrix.lr` must be a list"),
        (TASK + "matrix:\n  lr: []", "4: `matrix.lr` must not be empty"),
        (TASK + "matrix:\n  lr: [[1]]", "4: `matrix.lr[0]` must be text"),
        (TASK + "matrix: {a-b: [1]}", "3: `matrix` has the key 'a-b'"),
        (
            TASK + f"matrix: {dict.fromkeys('abcdef', '@')}".replace("'@'", str([*range(7)])),
            "3: `matrix` makes 117,649 members",
        ),
        (TASK + "array: 100001", "3: `array` must be less than or equal to 100000"),
        (TASK + "matrix: {a: [1]}\narray: 2", "4: `array` cannot be set together with `matrix`"),
        (TASK + "max_parallel: 2", "3: `max_parallel` needs `matrix` or `array`"),
        (TASK + "array: 2\nschedule: {cron: 0 9 * * *}", "3: `array` cannot be set together with `schedule`"),
        (TASK + "schedule: {cron: 0 9 30 2 *}", "3: `schedule.cron"),
        (TASK + "array: 0-9", "3: `array` is how many members there are, and not a range"),
        (TASK + "schedule: 0 9 * * *", '3: `schedule` needs the key `cron` below it, as in `schedule: {cron: "0 9'),
        (graph(aa="[]") + "---\n" + graph(aa="[]"), "8: `name` is `aa`, as is an earlier run's"),
        (TASK + "max_cost: 0", "3: `max_cost` must be greater than 0"),
        (TASK + "depends_on: aa, bb", "3: `depends_on` has `aa, bb`, which is not a run's name"),
        (TASK + "depends_on:\n- run: aa\n  on: fail", "5: `depends_on[0].on` cannot be `fail`. Did you mean `failure`"),
        (graph(aa="aa"), "4: `depends_on[0]` names the run itself"),
        (graph(aa="bb", bb="aa"), "4: `depends_on` goes round in a circle: `aa` -> `bb` -> `aa`."),
        (graph(aa="bb") + f"---\n{TASK}name: bb\nschedule: {{cron: 0 9 * * *}}", "4: `depends_on[0]` names `bb`"),
        (graph(**{f"r{number}": "aa" for number in range(101)}), "501: the file has `depends_on` and more than 100"),
        ("type: service\nimage: a\nport: 80\npreemptible: true", "4: `preemptible` is refused"),
    ],
)
def test_a_mistake_is_one_error_with_its_line(text, message):
    with pytest.raises(InvalidArgument) as caught:
        specs(text)
    (line,) = str(caught.value).splitlines()
    assert line.startswith(f"f.yml:{message}")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("schedule:\n  cron: */5 * * * *", "Quote text that starts with"),
        ("schedule:\n  cron: @daily", "Quote text that starts with"),
        ("env: [A=${{ matrix.a }}]", "quote text that has `${{ }}`"),
    ],
)
def test_text_that_yaml_takes_for_structure_is_told_to_be_quoted(line, advice):
    with pytest.raises(InvalidArgument) as caught:
        specs(TASK + line)
    assert advice in str(caught.value)


def test_a_cron_name_and_a_dollar_sign_are_understood():
    (spec,) = specs(TASK + "schedule: {cron: '@daily'}\nmax_cost: $2.50")
    assert (spec.schedule.cron, spec.max_cost) == (["0 0 * * *"], 2.5)


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*/.moorage.yml")), ids=lambda file: file.parent.name)
def test_an_example_is_read_without_a_warning(file):
    warnings = []
    assert load(file, Choices(use_profile=False), warnings.append)
    assert not warnings
