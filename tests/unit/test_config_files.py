from pathlib import Path

import pytest

from moorage.config.loading import Choices, specs_of
from moorage.config.problems import ConfigError
from moorage.config.reader import read_content

TASK = "type: task\ncommands: [x]\n"
SAMPLE = (
    "type: task\nname: train\nenv:\n  - GREETING=héllo 世界\ncommands:\n  - |\n    echo a\n    echo b\npython: 3.10\n"
)


def read(text):
    reading = read_content(text if isinstance(text, bytes) else text.encode(), "f.yml")
    return specs_of(reading, Path("/project"), Choices(variables={}, use_profile=False), print)[0]


def refusal(text):
    with pytest.raises(ConfigError) as error:
        read(text)
    return str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    spec = read(SAMPLE.replace("\n", newline).encode(encoding))
    assert (spec.env["GREETING"], list(spec.commands), spec.python) == ("héllo 世界", ["echo a\necho b\n"], "3.10")


def test_values_mean_what_was_typed():
    spec = read(
        "type: task\ncommands: [true, 010]\nports: [22:22]\nenv: {A: 1.10, B: no}\n"
        "nvcc: yes\nmax_duration: off\nresources:"
    )
    assert (list(spec.commands), dict(spec.env)) == (["true", "010"], {"A": "1.10", "B": "no"})
    assert (spec.ports[0].container_port, spec.nvcc, spec.HasField("max_duration")) == (22, True, False)


def test_a_negated_command_keeps_its_sign():
    assert list(read("type: task\ncommands:\n  - ! grep x f").commands) == ["! grep x f"]


def test_anchors_and_merges_work():
    spec = read(TASK + "resources:\n  memory: &size 16GB..\n  <<: {disk: *size, memory: 1GB}")
    assert (spec.resources.memory.min, spec.resources.disk.min) == (16, 16)


def test_local_paths_count_from_the_file():
    spec = read(TASK + "files: [a.py, '~/.netrc:~/']\nrepos: ['git@host:org/repo.git:src']")
    assert [(file.local_path, file.path) for file in spec.files] == [("/project/a.py", "a.py"), ("~/.netrc", "~/")]
    assert (spec.repos[0].url, spec.repos[0].path) == ("git@host:org/repo.git", "src")


def test_every_problem_is_reported_at_once_with_its_line():
    text = "type: task\ncommand:\n  - x\nname: Bad_Name\nresources:\n  memory: lots\n  gpus: 1\nname: again\n"
    assert refusal(text).splitlines() == [
        "f.yml:2: unknown key `command`. Did you mean `commands`?",
        "f.yml:4: `name` must be 2 to 41 lower-case letters, digits and dashes, and start with a letter.",
        "f.yml:6: `resources.memory` has `lots`, which is not a size such as `512MB` or `16GB`.",
        "f.yml:7: unknown key `resources.gpus`. Did you mean `gpu`?",
        "f.yml:8: `name` is already set on line 4. Keep one.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("```yaml\n" + TASK + "```", "1: is not valid YAML"),
        (TASK + "resources:\ngpu: L4", "4: unknown key `gpu`. Did you mean `resources.gpu`?"),
        (TASK + "resources:\n  max_price: 1", "`max_price` belongs at the top level"),
        ("- a", "must be a mapping"),
        ("type: kubernetes\nnamespace: a", "1: `type` names a backend. Use `moorage backend set"),
        ("type: task\ncommands: echo", "2: `commands` must be a list"),
        ("type: task\ncommands:\n  - echo a: b", "3: `commands[0]` must be text. Quote it"),
        ("type: task\ncommands:\n\t- x", "a tab"),
        ("type: task\ncommands:\n\u00a0\u00a0- x\nname: ab", "a no-break space"),
        ("type: task\nname: 'open\ncommands: [x]", "2: is not valid YAML"),
        (TASK + "env:\n  - A=caf\xe9", None),
        (TASK + "image: a\npython: 3.12", "4: `python` cannot be set together with `image`"),
        (TASK + "env: [MISSING]", "takes `MISSING` from your shell, where it is not set"),
        (TASK + 'env: {A: "\\0"}', "NUL"),
        (TASK + "name: !!python/object/apply:os.system [x]", "means nothing here"),
        (TASK + "stop_grace: 2h", "at most 1h"),
        (TASK + "#" * (1 << 20), "over the limit of 1 MiB"),
        ("a: " + "[" * 40 + "]" * 40, "nested more than 32"),
        ("a: " + "[" * 100_000, "nest"),
        ("a: &a [*a]", "has no anchor"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(30)),
            "its aliases included",
        ),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_file_is_refused_with_the_cause(text, message):
    assert (message or "4: is not text in UTF-8") in refusal(text if message else text.encode("latin-1"))


@pytest.mark.parametrize("keys", ["env: ['TOKEN:hunter2']", "repos:\n- https://me:hunter2@host/a.git: /app"])
def test_a_mistyped_secret_is_not_repeated(keys):
    assert "hunter2" not in refusal(TASK + keys)


def test_commands_that_would_not_fit_in_one_argument_once_quoted_are_refused():
    assert "once quoted" in refusal("type: task\ncommands:\n- echo " + "'a' " * 15_000)
