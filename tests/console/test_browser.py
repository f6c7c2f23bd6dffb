import re

import pytest

from tests.console.visitors import MAIN
from tests.support.installation import wait_for_file
from tests.support.needs import program
from tests.support.serving import Served
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.chromium

MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ("runs", "queue", "fleets", "volumes", "prices", "spend", "events", "members", "secrets", "tokens", "submit")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright  # large, and every worker collects this file

    # Chromium may not even look up another host.
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE * 1000)
    return expect


@pytest.fixture
def page(browser, moorage):
    """The test fails if a script does, if the policy is broken, or if anything is asked of another origin."""
    origin, faults = f"http://{moorage.address}", []
    context = browser.new_context(base_url=f"{origin}{MAIN}/", viewport={"width": 1200, "height": 800})
    context.set_default_timeout(PATIENCE * 1000)
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda request: request.url.startswith(f"{origin}/") or faults.append(request.url))
    page.on("console", lambda line: line.text.startswith("Failed to load resource") or faults.append(line.text))
    page.on("response", lambda reply: reply.status < 400 or "/static/" not in reply.url or faults.append(reply.url))
    yield page
    context.close()
    assert not faults


@pytest.fixture
def signed_in(page, moorage):
    page.goto(f"/console/sign-in#{moorage.client.accounts.create_ticket().code}")
    page.wait_for_url("runs")
    return page


def test_a_user_signs_in_submits_a_run_watches_its_logs_and_charts_and_stops_it(moorage, page, expect):
    page.goto("/")
    page.get_by_label("Token").fill(moorage.token)
    page.keyboard.press("Enter")
    page.get_by_role("link", name="New run").click()
    assert page.evaluate("document.cookie") == ""

    editor, gate = page.get_by_label("YAML"), moorage.work / "gate"
    editor.fill(f"type: task\n{MARKUP}: 1\ncommands: [a]\n")
    editor.press("Control+Enter")
    expect(page.get_by_role("alert")).to_contain_text(f"Unknown key {MARKUP}")
    expect(page.locator(".gutter .marked")).to_have_text("2")
    output = rf"printf '\033[31mred\033[0m {MARKUP}\n10%%\r100%%\n\033[38;2;1;2'"
    commands = [output, wait_for_file(gate), r"printf ';3mlater, Red again\n'", "sleep 600"]
    page.get_by_label("Open a file").set_input_files(moorage.task(*commands, name="story", resources={"gpu": 1}))
    expect(editor).to_have_value(re.compile("story"))
    page.get_by_role("button", name="Show the plan").click()
    expect(page.locator(".plan")).to_contain_text("1 x L4")
    page.get_by_role("button", name="Submit").click()

    lines = page.locator(".log > div")
    expect(page.locator("#status")).to_have_text("running")
    expect(lines).to_have_text([f"red {MARKUP}", "100%"])
    expect(lines.get_by_text("red", exact=True)).to_have_css("color", "rgb(255, 123, 123)")
    gate.touch()
    expect(lines.get_by_text("later")).to_have_css("color", "rgb(1, 2, 3)")
    page.keyboard.press("/")
    page.keyboard.type("RED")
    page.keyboard.press("Enter")
    expect(page.locator("log-view output")).to_have_text("2 of 2")
    expect(page.locator(".log .current")).to_have_text("later, Red again")

    chart = page.get_by_role("group", name="GPU use")
    expect(chart).to_contain_text("GPU 0 87%")
    expect(chart.locator(".line")).not_to_have_attribute("d", chart.locator(".line").get_attribute("d"))
    expect(page.locator("#tiles")).to_contain_text("$900.00 an hour")

    page.locator("[popovertarget=ask-stop]").first.click()
    time = page.locator("#tiles dd").first
    expect(time).not_to_have_text(time.text_content())  # a refresh must leave the question open
    page.get_by_role("alertdialog").get_by_role("button", name="Stop").click()
    expect(page.locator("#status")).to_have_text("terminated")
    expect(page.locator(".steps b")).to_contain_text(["Queued", "Running", "Stopped"])
    expect(page.locator(".log-state")).to_have_text("Ended")
    assert moorage.status(moorage.client.get("story")) == "terminated"
    assert page.locator("main img").count() == 0

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_lists_follow_the_runs_and_each_gpu_names_its_owner(moorage, signed_in, expect):
    page = signed_in
    holder = moorage.submit("sleep 600", name="holder", resources={"gpu": 2})
    moorage.submit("echo my turn", name="waiter", resources={"gpu": 2})
    expect(page.locator("tbody tr").first).to_contain_text(re.compile(r"waiter.*submitted", re.S))
    page.goto("fleets")
    expect(page.locator(".slots li > :is(a, b)")).to_have_text(["holder", "holder", "Free", "Faulty"])
    page.goto("runs/waiter")
    expect(page.locator("#why")).to_contain_text("Place 1 in the queue")
    moorage.client.stop(holder.id)
    expect(page.locator("#status")).to_have_text("done")
    expect(page.locator("#why")).to_have_count(0)
    expect(page.locator(".log")).to_have_text("my turn")


def test_a_log_goes_on_with_the_next_attempt_and_keeps_only_the_end_of_a_flood(moorage, signed_in, expect):
    page, tried = signed_in, moorage.work / "tried"
    run = moorage.submit(f"if [ -e {tried} ]; then seq 30000; else touch {tried}; echo first; sleep 600; fi")
    page.goto(f"runs/{run.id}")
    expect(page.locator(".log")).to_have_text("first")
    moorage.client.queue.requeue(run.id)
    expect(page.locator(".log[data-cut] > div:last-child")).to_have_text("30000")
    assert page.locator(".log > div").count() <= 10_000
    page.get_by_role("combobox", name="Attempt").select_option("1")
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".log > div").first).to_have_text("first")


def test_a_model_answers_in_the_chat_and_its_traffic_is_drawn(moorage, signed_in, expect):
    page, model = signed_in, Served(moorage, model="tiny", env={"MARK": MARKUP}).apply().ready()
    page.get_by_role("link", name="Services").click()
    page.get_by_role("link", name=model.name).click()
    page.get_by_label("Message").fill("<b>Who</b> is there?")
    page.keyboard.press("Enter")
    expect(page.locator(".turns li")).to_have_text(["<b>Who</b> is there?", f"Hello from {MARKUP}"])
    expect(page.locator("#traffic time-chart svg")).to_have_count(3)
    page.get_by_role("link", name="Logs and metrics").click()
    expect(page.locator(".log")).to_have_text("replica 0 listens")


def test_every_page_fits_a_phone_and_shows_markup_as_text(moorage, signed_in, expect):
    page = signed_in
    moorage.client.accounts.create_token(MARKUP)
    moorage.client.projects.create("empty")
    run = moorage.wait(moorage.submit(f"echo '{MARKUP}'", env={"A": MARKUP}))
    page.set_viewport_size({"width": 360, "height": 700})
    marked = ("tokens", f"runs/{run.id}", f"runs/{MARKUP}", f"prices?gpu={MARKUP}:a:b")
    for path in dict.fromkeys((*PAGES, *marked, "../empty/services", "../empty/fleets", "/console/projects")):
        assert page.goto(path).status < 500
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
        assert page.locator("main img").count() == 0
        assert path not in marked or MARKUP in page.locator("main").inner_text()

    page.goto("volumes")
    page.get_by_role("button", name="Menu").click()
    page.get_by_role("button", name="Light or dark").click()
    page.locator(".switcher summary").click()
    page.locator(".switcher").get_by_role("link", name="empty").click()
    expect(page.locator(".empty")).to_contain_text("No volumes yet")
    expect(page.locator("body")).to_have_css("background-color", "rgb(12, 17, 22)")
