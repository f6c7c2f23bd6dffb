import html
import re

import pytest

from moorage_console import pasted
from moorage_console.pages.submit import EXAMPLES
from tests.console.visitors import MAIN, text_of
from tests.support.serving import ask
from tests.support.waiting import until

TASK = "type: task\nname: pasted\ncommands: [echo hi]\n"


def names_in(reply):
    return re.findall(r'<th scope="row"><a [^>]*>([^<]*)</a>', reply.body.decode())


def test_runs_are_filtered_and_paged(moorage, admin):
    moorage.wait(moorage.submit("exit 3", name="listed-failure"))
    held = [moorage.submit("true", name=f"listed-{n}", schedule={"cron": "0 0 1 1 *"}).name for n in range(25)]
    first = admin.get("runs?name=LISTED")
    assert names_in(first) == held[::-1]
    link = html.unescape(re.search(r'rel="next" href="([^"]*)"', first.body.decode())[1])
    assert names_in(admin.get(link)) == ["listed-failure"]
    assert names_in(admin.get("runs?name=listed&status=failed&user=admin&type=task")) == ["listed-failure"]
    for query in ("name=listed&type=service", "name=listed&user=nobody", "name=listed_1", "name=%25"):
        assert "No run matches" in admin.read(f"runs?{query}")
    assert "listed-24" in admin.read("queue")
    assert "Why it waits schedule" in admin.read("runs/listed-0")


def test_a_sweeps_page_lists_its_members_and_a_host_names_those_that_it_holds(moorage, admin):
    sweep = moorage.submit("sleep 600", name="grid", matrix={"rate": ["a", "b", "c"]}, max_parallel=2)
    until(lambda: re.search(r"grid\.0 running .* grid\.1 running `rate=b`", admin.read(f"runs/{sweep.id}")))
    assert re.search(r"grid\.0 admin .* grid\.1 admin", admin.read("fleets"))
    placed, odd = (
        ask(moorage.port, f"/v1/projects/main/runs?{query}", token=moorage.token)
        for query in ("placed_only=true", "type=odd")
    )
    assert (sorted(run["name"] for run in placed.seen["runs"]), odd.status) == (["grid.0", "grid.1"], 400)


def test_a_bad_address_or_form_is_explained(moorage, admin):
    run = moorage.submit("true")
    mistakes = {
        "runs?status=odd": "`status` must be one of",
        "runs?page=odd": "page_token",
        "runs?name=%00": "characters that no name has",
        f"runs/{run.id}?job=-1": "`job` must be a whole number",
        f"runs/{run.id}?job=1": "has no node 1",
        f"runs/{run.id}?attempt=9": "has no attempt 9",
        "spend?month=13": "`month` must be a month",
        "prices?gpu=L4:H100:x": "GPU has",
        "prices?max_price=free": "Max price",
        "/console/projects/none/runs": "There is no project `none`",
    }
    for path, words in mistakes.items():
        reply = admin.get(path)
        assert (reply.status in (400, 404), words in text_of(reply)) == (True, True), text_of(reply)
    assert "`action` must be one of" in text_of(admin.post("members", action="odd"))
    assert "cannot be read" in text_of(admin.send("submit", b"text=\xff", {"Origin": admin.origin}))
    assert "nobody" in text_of(admin.post("members", action="add", users="nobody", role="user"))


def test_a_log_is_downloaded_byte_for_byte(moorage, admin):
    run, _ = moorage.finish(r"printf '<b>\033[1m\r\n'")
    reply = admin.get(f"runs/{run.id}/output.log")
    assert (reply.body, reply.headers["Content-Disposition"]) == (b"<b>\033[1m\r\n", "attachment")


def test_prices_are_grouped_and_a_group_leads_to_its_offers(admin):
    assert "L4 nvidia · 24 GB aws, gcp 1\N{EN DASH}4 on-demand spot $0.3000 to $0.9000" in admin.read("prices?gpu=L4")
    rows = {"by=backend": 2, "by=region": 4, "count=on": 2, "by=backend&terms=spot": 1, "by=region&max_price=0.75": 2}
    for query, count in rows.items():
        assert len(re.findall("L4 nvidia", admin.read(f"prices?gpu=L4&{query}"))) == count, query
    link = re.search(r'href="([^"]*)">H100<', admin.get("prices").body.decode())[1]
    assert "1 offer" in (offers := admin.read(html.unescape(link)))
    assert "p.h100 aws · us-east-1 8 \N{MULTIPLICATION SIGN} H100" in offers
    assert "Ruled out" in admin.read("prices?gpu=B200")


def test_spend_stands_against_the_budget_and_events_say_who_set_it(moorage, admin):
    run, _ = moorage.finish("sleep 0.1", name="costly")
    moorage.client.limits.set(budget=1_000_000)
    try:
        until(lambda: "costly" in admin.read("spend"))
        assert re.search(r"The whole project \$[\d,.]+ of \$1,000,000\.00", admin.read("spend?by=user"))
        until(lambda: "admin" in admin.read("events?kind=limit"))
    finally:
        moorage.client.limits.delete()
    assert "Nothing was used in this month" in admin.read("spend?month=2020-02")
    assert "costly-0-0 job" in admin.read(f"events?name={run.id}")


def test_a_token_is_shown_once_and_a_secret_never(moorage, admin):
    made = text_of(admin.post("tokens", action="create", name="shown-once", lasts="1 day"))
    assert re.search(r"`(eyJ[\w.-]+)`", made)[1] not in admin.read("tokens")
    (token,) = (each for each in moorage.client.accounts.tokens() if each.name == "shown-once")
    assert token.expire_time.seconds - token.create_time.seconds == pytest.approx(86400, abs=1)
    admin.post("tokens", action="revoke", id=token.id)
    assert "shown-once" not in admin.read("tokens")
    replies = [admin.post("secrets", action="set", name=name, value="hush-hush") for name in ("KEPT", "bad name")]
    assert [reply.status for reply in replies] == [303, 400]
    assert not any(b"hush-hush" in reply.body for reply in (*replies, admin.get("secrets")))
    assert moorage.client.secrets.get("KEPT").updated_by == "admin"


def test_the_same_form_submits_once_and_only_what_was_planned(moorage, admin):
    reply, form = admin.plan("\ufeff" + TASK.replace("\n", "\r\n"))
    assert re.search(r"Plan for pasted .* local-0 .* free", text_of(reply))
    changed = admin.post("submit", **form | {"text": TASK.replace("hi", "other")})
    assert (changed.status, "has changed since its plan" in text_of(changed)) == (409, True)
    first, again = (admin.post("submit", **form).headers["Location"] for _ in range(2))
    (run,) = (run for run in moorage.client.runs() if run.name == "pasted")
    assert first == again == f"{MAIN}/runs/{run.id}"
    assert moorage.output(moorage.wait(run)) == "hi\n"


def test_a_plan_shows_what_a_policy_changes_or_why_it_refuses(admin):
    assert re.search("Max duration 2h .* An admin policy changes .* max_duration house", text_of(admin.plan(TASK)[0]))
    refused = admin.plan(f"{TASK}priority: 13")[0]
    assert ("Not today, admin." in text_of(refused), b'value="apply"' in refused.body) == (True, False)


def test_a_file_of_several_kinds_is_applied_whole(moorage, admin):
    documents = [
        "type: task\nname: second\ncommands: [echo 2]\ndepends_on: [first]",
        "type: task\nname: first\ncommands: [echo 1]",
        "type: volume\nname: shelf\nbackend: local",
        "type: fleet\nname: joiners",
        "type: gateway\nname: front\ndomain: example.test\ncertificate: null",
    ]
    reply, form = admin.plan("\n---\n".join(documents))
    assert reply.status == 200, text_of(reply)
    assert admin.post("submit", **form).status == 303
    assert moorage.output(moorage.wait(moorage.client.get("second"))) == "2\n"
    assert "shelf local" in admin.read("volumes")
    assert "`moorage fleet invite joiners` lets a host join" in admin.read("fleets")
    assert [each.spec.domain for each in moorage.client.gateways] == ["example.test.corp.example"]
    moorage.client.gateways.delete("front")


def test_a_pasted_file_can_name_a_secret_and_one_that_is_missing_is_named(moorage, admin):
    text = "type: task\nname: told\ncommands: ['echo ${#WORD}']\nenv:\n  WORD: ${{ secrets.WORD }}"
    assert "has no secret `WORD`" in text_of(admin.plan(text)[0])
    admin.post("secrets", action="set", name="WORD", value="drawer\r\n")
    admin.post("submit", **admin.plan(text)[1])
    assert moorage.output(moorage.wait(moorage.client.get("told"))) == "6\n"
    assert "drawer" not in admin.read("runs/told")


def test_every_example_is_valid(admin):
    for name in EXAMPLES:
        text = re.search(r"<textarea[^>]*>(.*)</textarea>", admin.get(f"submit?example={name}").body.decode(), re.S)[1]
        found = pasted.read(html.unescape(text))
        assert (len(found.parts), found.errors, found.warnings) == (1, [], []), name


def test_what_is_too_large_is_refused(admin):
    assert "over the console's limit of 128 KB" in text_of(admin.plan(TASK + "#" * pasted.MAX_SIZE)[0])
    assert "more than 20 documents" in text_of(admin.plan("---\ntype: task\ncommands: [a]\n" * 21)[0])
    assert admin.post("submit", action="plan", text="x" * (1 << 20)).status == 413


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (TASK + "files: [FILE]", 4),
        (TASK + "repos: [.]", 4),
        (TASK + "repos: [{url: 'file://FILE'}]", 4),
        (TASK + "env: [HOME]", 4),
        (TASK + "image: a\nenv: [HOME]\nregistry_auth: {username: a, password: '${{ env.HOME }}'}", 5),
        ("type: fleet\nenv: [HOME]", 2),
        ("type: fleet\nssh_config:\n  user: a\n  identity_file: FILE\n  hosts: [a.test]", 4),
        ("type: fleet\nssh_config:\n  user: a\n  hosts:\n  - {hostname: a.test, identity_file: FILE}", 5),
        ("type: fleet\nssh_config:\n  hosts: [a]\n  proxy_jump: {hostname: b, user: a, identity_file: FILE}", 4),
        ("type: gateway\ndomain: a.test\ncertificate: {type: file, path: FILE}", 3),
    ],
)
def test_whatever_would_be_read_on_the_servers_machine_is_refused_at_its_line(text, line, tmp_path):
    (tmp_path / "file").write_text("the server's own")
    found = pasted.read(text.replace("FILE", str(tmp_path / "file")))
    assert not found.parts
    assert [each.line for each in found.errors if "Use `moorage apply`" in each.message] == [line]


def test_the_servers_profile_and_files_do_not_count(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".dstack").mkdir()
    (tmp_path / ".dstack" / "profiles.yml").write_text("profiles: [{name: a, default: true, max_duration: 1h}]")
    (tmp_path / "train.py").touch()
    found = pasted.read("type: task\ncommands: [python train.py]")
    assert (found.warnings, found.parts[0][1].HasField("max_duration")) == ([], False)
    assert pasted.read(TASK + "image: a\nregistry_auth: {username: a, password: '${{ env.HOME }}'}").errors
