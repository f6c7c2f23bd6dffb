from pathlib import Path

import pytest

from moorage.cli.flags import choices_of
from moorage.config import initialized
from moorage.config.entries import Repo
from moorage.config.loading import Choices, default_file, foresee, load
from moorage.config.problems import ConfigError
from moorage.config.reader import read
from moorage.errors import InvalidArgument

TASK = "type: task\ncommands: [x]\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "project" / ".git").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")


def write(name, text=""):
    path = Path(name).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def spec_of(text, file="run.yml", warnings=None, **flags):
    return load(write(file, text), choices_of(flags), (warnings if warnings is not None else []).append)[0]


def test_flags_win_over_the_file_and_the_file_over_its_profile():
    profile = "{name: p, default: true, max_price: 1, max_duration: 1h, regions: [a], retry: true, backends: [aws]}"
    write(".dstack/profiles.yml", f"profiles: [{profile}]")
    text = TASK + "max_price: 2\nregions: [b]\nretry: false\nenv: [A=1, B=1]\nresources: {cpu: 4, gpu: L4}"
    spec = spec_of(text, "deep/er/run.yml", max_price="3", gpu="H100", env=("B=2",))
    assert (spec.venue.max_price, list(spec.venue.regions), list(spec.venue.backends)) == (3, ["b"], ["aws"])
    assert (spec.max_duration.seconds, spec.HasField("retry"), dict(spec.env)) == (3600, False, {"A": "1", "B": "2"})
    assert (spec.resources.cpu.count.min, list(spec.resources.gpu.names)) == (4, ["H100"])
    assert not spec_of(TASK, no_profile=True).venue.backends


def test_a_profile_is_found_by_name_in_the_repository_and_then_at_home():
    write(".dstack/profiles.yml", "profiles: [{name: near, max_price: 1}]")
    write("~/.dstack/profiles.yaml", "profiles: [{name: near, max_price: 2}, {name: far, default: true, max_price: 3}]")
    assert [spec_of(TASK, profile=name).venue.max_price for name in ("near", "far", None)] == [1, 3, 3]
    with pytest.raises(InvalidArgument, match=r"There is no profile `typo`\. There are `near`"):
        spec_of(TASK, profile="typo")


def test_a_profiles_refused_key_is_named_in_its_own_file():
    write(".dstack/profiles.yml", "profiles:\n- name: p\n  default: true\n  schedule: {cron: 0 9 * * mon}")
    assert spec_of(TASK).schedule.cron == ["0 9 * * mon"]
    with pytest.raises(InvalidArgument, match=r"profiles.yml:4: `profiles\[0\].schedule` is refused"):
        spec_of("type: service\nimage: server\nport: 80")
    assert "schedule` is refused" in foresee(read("run.yml"), Path.cwd())[0].message


def test_a_bad_flag_is_named():
    with pytest.raises(InvalidArgument, match=r"^--memory has `lots`"):
        spec_of(TASK, memory="lots")
    with pytest.raises(InvalidArgument, match=r"^--backend has `gpc`"):
        spec_of(TASK, backends=("gpc",))


def test_the_retry_flags_keep_the_files_events():
    spec = spec_of(TASK + "retry: {on_events: [error]}", retry_duration="2h")
    assert (len(spec.retry.on_events), spec.retry.duration.seconds) == (1, 7200)
    assert not spec_of(TASK + "retry: true", retry=False).HasField("retry")


def test_arguments_reach_commands_as_words_and_are_never_dropped():
    spec = spec_of("type: task\ncommands:\n- run ${{run.args}}", arguments=("--lr", "a b", "$(x)", "${{ run.args }}"))
    assert spec.commands[0] == "run --lr 'a b' '$(x)' '${{ run.args }}'"
    with pytest.raises(InvalidArgument, match="`--typo` is not a flag of this command"):
        spec_of(TASK, arguments=("--typo",))


def test_a_doubled_dollar_escapes_and_a_lone_one_is_the_shells():
    spec = spec_of("type: task\ncommands:\n- echo $A $$B $${{ text }} $$$$ $$ $$.log")
    assert spec.commands[0] == "echo $A $B ${{ text }} $$ $$ $$.log"


def test_registry_auth_takes_values_from_env_and_the_shell():
    text = (
        TASK + "image: a\nenv: [USER=me, KEY]\nregistry_auth: {username: '${{ env.USER }}', password: '${{ env.KEY }}'}"
    )
    (spec,) = load(write("run.yml", text), Choices(variables={"KEY": "pa$$${{x"}))
    assert (spec.registry_auth.username, spec.registry_auth.password) == ("me", "pa$$${{x")


def test_the_default_file_is_moorages_and_then_dstacks():
    assert default_file(write(".dstack.yml").parent).name == ".dstack.yml"
    assert default_file(write(".moorage.yml").parent).name == ".moorage.yml"


def test_several_documents_are_several_runs_with_different_names():
    assert len(load(write("run.yml", f"---\n{TASK}---\n{TASK}---\n"))) == 2
    with pytest.raises(InvalidArgument, match="would be `same` for two"):
        spec_of(f"{TASK}---\n{TASK}", name="same")


def test_a_file_without_repos_gets_the_initialized_one_at_the_workflow():
    def repos(text=TASK, **flags):
        spec = spec_of(text, "sub/run.yml", **flags)
        return [(Path(repo.local_path or repo.url).name, repo.path, spec.working_dir) for repo in spec.repos]

    assert repos() == []
    initialized.remember(Path.cwd(), Repo(local_path=str(Path.cwd())))
    assert repos() == [("project", "/workflow", "/workflow")]
    assert repos(TASK + "working_dir: src") == [("project", "/workflow", "src")]
    assert repos(TASK + "repos: [own]") == [("own", ".", "")]
    assert repos(TASK + "repos: [own]", repo="https://host/r.git:code") == [("r.git", "code", "")]
    assert repos(no_repo=True) == []
    assert not spec_of(TASK, "../elsewhere/run.yml").repos


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ("", ["train.py", "conf/a.yml", "data.bin"]),
        ("files: [train.py, conf]", ["data.bin"]),
        ("files: ['train.py:other.py', 'conf/a.yml:conf/']", ["train.py", "data.bin"]),
        ("repos: [.]", ["data.bin"]),
    ],
)
def test_a_local_file_that_will_not_be_sent_is_warned_of(keys, warned):
    for name in ("train.py", "conf/a.yml", "data.bin", "out.txt", "README.md"):
        write(name)
    write(".gitignore", "*.bin")
    text = "type: task\ncommands:\n- python train.py --config=conf/a.yml > out.txt # see README.md\n"
    text += "- cat out.txt 'data.bin' nosuch.py\n"
    warnings = []
    spec_of(text + keys, warnings=warnings)
    assert [warning.split("`")[3] for warning in warnings] == warned
    assert warnings[-1].startswith("run.yml:4: warning: ")


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("cd sub && python x.py", "sub/x.py"),
        ("python -m pkg.train", "pkg/train.py"),
        ("pip install -e .", "pyproject.toml"),
        ("bash run", "run"),
        ('python "my file.py"', "my file.py"),
    ],
)
def test_the_usual_ways_to_name_a_local_file_are_seen(command, file):
    write(file)
    warnings = []
    spec_of(f"type: task\ncommands:\n- {command}", warnings=warnings)
    assert [warning.split("`")[3] for warning in warnings] == [file]


def test_errors_refusals_warnings_and_unset_variables_come_in_one_round():
    text = (
        TASK
        + "dstack: true\nresources:\n  gpu: A100:80\n  memory: lots\nenv: [UNSET_A]\n---\n"
        + TASK
        + "env: [UNSET_B]"
    )
    warnings = []
    with pytest.raises(ConfigError) as refusal:
        spec_of(text, warnings=warnings)
    assert [problem.key for problem in refusal.value.problems] == ["dstack", "resources.memory", "env", "env"]
    assert "80 GPUs" in warnings[0]
