import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect

from headrace.sandbox_agents.tree.scanning import MAX_DEPTH
from headrace.testing import Reply, call
from headrace.testing.script import Raw
from tests.support.processes import free_port

FIX = call(
    "edit_file", path="bills.py", old="[share] * people", new="[share + cents % people] + [share] * (people - 1)"
)
DOWN = Raw('{"error": {"message": "Overloaded"}}', 503, {"Content-Type": "application/json"})


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def state(page):
    return page.locator(".run-head [role=status]")


def visit(page, site, *parts):
    page.goto(f"{site.url}/#/{'/'.join(parts)}")


@pytest.fixture
def elsewhere():
    """Another origin, which keeps the paths that it was asked for."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.asked.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Elsewhere</p>")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.asked, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_link_of_up_signs_in_once_and_the_command_gives_another(stranger, site):
    page, link = stranger, site.said["console"]
    page.goto(link)
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()
    assert "code" not in page.url
    assert site.api.token not in site.up.out.read_text() + page.evaluate("JSON.stringify(localStorage)")
    page.reload()
    press(page, "Sign out")
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("used up")
    page.goto(site.cli("console", "--agent", site.agent).stdout.strip())
    press(page, "Sign out")
    page.get_by_label("token").fill("wrong")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.get_by_label("token").fill(site.api.token)
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()


def test_a_run_is_started_approved_proven_and_forked(page, site):
    site.scripts["Mend the bills."] = [FIX, call("bash", command="python3 -m unittest"), "No cent is **lost**."]
    press(page, "New run")
    page.get_by_label("What should the agent do?").fill("Mend the bills.")
    press(page, "Start")
    approval = page.get_by_role("region", name="approval")
    expect(approval).to_contain_text("cents % people")
    press(approval, "Approve")
    expect(page.get_by_role("region", name="Evidence")).to_contain_text("Evidence: fresh")
    expect(page.locator(".markdown strong")).to_have_text("lost")
    expect(page.get_by_role("complementary", name="Summary")).to_contain_text(
        re.compile(r"first-host.*Cost\$0\.\d*[1-9]")
    )
    page.get_by_label("Step 1", exact=True).locator(".file summary").click()
    expect(page.locator(".patch .removed")).to_contain_text("return [share] * people")

    origin = page.url.rpartition("/")[2]
    press(page, "Fork after step 1")
    expect(page.get_by_text("Forked from")).to_contain_text(f"{origin} after step 1")
    page.get_by_label("Message repair").fill("Go on.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Evidence")).to_contain_text("Evidence: fresh")
    page.get_by_role("link", name="Files").click()
    with page.expect_download() as download:
        press(page, "Download bills.py")
    assert "cents % people" in Path(download.value.path()).read_text()


@pytest.mark.parametrize(
    ("reply", "where"),
    [
        (Reply("**tick** " * 5000, word_secs=0.05), ".streaming strong"),
        (call("bash", command="while echo tick; do sleep 0.05; done"), "pre.output"),
    ],
    ids=["model", "command"],
)
def test_text_streams_until_the_turn_is_cancelled(page, site, reply, where):
    site.scripts[where] = [reply]
    visit(page, site, "runs", site.api.post("/runs", json={"text": where}).json()["run_id"])
    expect(page.locator(where).first).to_contain_text("tick")
    before = page.locator(".conversation").inner_text().count("tick")
    expect(page.locator(".conversation")).to_contain_text(re.compile(rf"(tick\s+){{{before + 2}}}"))
    expect(state(page)).to_have_text("running")
    press(page, "Cancel")
    expect(state(page)).to_have_text("cancelled")


def test_the_timeline_has_retries_fallbacks_hosts_and_children(page, site):
    def script(request):
        if request.step == 0:
            return DOWN if request.body["model"] == "main" else call("clerk", task="File this.")
        return call("bash", command="exit 3") if request.step == 1 else "Done."

    site.scripts["File this."] = [call("list_files"), "Filed."]
    visit(page, site, "runs", site.run("Have trouble.", script), "timeline")
    rows = page.locator("button.span")
    expect(rows.first).to_contain_text(re.compile("openai/spare.*1 retry.*fallback"))
    expect(rows.filter(has_text="exit 3")).to_contain_text("first-host")
    rows.first.click()
    expect(page.get_by_label("Details").locator(".notice")).to_contain_text(["Asked again", "Went on to a fallback"])
    press(page, "Only trouble (2)")
    expect(rows).to_have_count(2)
    press(page, "Only trouble (2)")
    rows.filter(has_text="clerk").click()
    page.locator(".nested", has_text="list_files").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("File this.")
    expect(page.get_by_label("Details")).to_contain_text("list_files")


def test_the_list_is_live_and_filtered_and_the_inbox_answers_by_keyboard(page, site):
    titles = page.locator(".runs a")
    site.run("Paint the fence.", [call("ask_human", question="Which colour?", options=["red"])], reply_to="slack:C7")
    site.run("Paint the door.")
    expect(titles.first).to_have_text("Paint the door.")
    page.keyboard.type("/PAINT")
    expect(titles).to_have_text(["Paint the door.", "Paint the fence."])
    page.get_by_label("State").select_option("completed")
    expect(titles).to_have_text(["Paint the door."])
    page.get_by_label("Channel").fill("slack:C7")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.get_by_label("State").select_option("")
    expect(titles).to_have_text(["Paint the fence."])
    page.reload()
    expect(titles).to_have_text(["Paint the fence."])

    page.keyboard.type("gi")
    question = page.get_by_role("region", name="question").filter(has_text="Which colour?")
    question.get_by_label("Your answer").press_sequentially("green\n")
    expect(question).to_have_count(0)
    page.keyboard.type("gr")
    expect(titles.first).to_have_text("Paint the door.")
    page.keyboard.type("jj\n")
    expect(page.locator(".call", has_text="answered")).to_contain_text("green")
    expect(state(page)).to_have_text("completed")


def test_foreign_text_stays_inert_in_every_view(page, site, elsewhere):
    html = f'<img src="{elsewhere.url}/html" onerror="window.hit=1"><script>window.hit=1</script>'
    markdown = (
        f"![chart]({elsewhere.url}/image) [script](javascript:window.hit=1) [data](data:text/html,x) "
        f"[own](/headrace/v1/runs) [a.test]({elsewhere.url}/page) {html}\n\n{html}\n\n| a |\n|---|\n| {html} |"
    )
    script = [
        Reply(markdown) + call("write_file", path="<b>page.html", content=html) + call("bash", command="cat *.html"),
        call("request_approval", action=f"{html} rm \u202etxt"),
    ]
    run = site.run(html, script)
    views = [("runs",), ("inbox",), ("runs", run, "files"), ("runs", run, "timeline?call=1.2"), ("runs", run)]
    for parts, where in zip(views, (".runs", ".request", ".patch", ".panel .output", ".markdown td"), strict=True):
        visit(page, site, *parts)
        expect(page.locator(where).filter(has_text=html)).to_be_visible()
        assert page.locator("main :is(img, script, iframe)").count() == 0
    expect(page.locator(".request")).to_contain_text(r"rm \u{202e}txt")
    expect(page.locator(".markdown p").first).to_contain_text(f"a.test ({elsewhere.url.removeprefix('http://')})")
    links = page.locator(".markdown a").evaluate_all("links => links.map(link => link.href)")
    assert all(link.startswith(f"{elsewhere.url}/") for link in links) and f"{elsewhere.url}/page" in links
    assert (page.evaluate("window.hit"), elsewhere.asked) == (None, [])


def test_an_approval_hides_nothing_of_its_call(page, site):
    hidden = call(
        "edit_file",
        path="a\u200d\u200f\u00ad\u3164\ufe0f\u2028\u2800e" + "\u0301" * 4,
        old="x" + " \t" * 1500 + "y" + "\n " * 300 + "z",
        new="cp \u05d0 \u05d1",
        account=12345678901234567891,
    )
    run = site.run("Hide it.", [hidden])
    for parts in [("inbox",), ("runs", run)]:
        visit(page, site, *parts)
        values = page.get_by_role("region", name="approval").filter(has_text="account").locator("dd")
        expect(values).to_have_text(
            [
                r"a\u{200d}\u{200f}\u{ad}\u{3164}\u{fe0f}\u{2028}\u{2800}e" + "\u0301" * 3 + r"\u{301}",
                "x [3,000 blanks] y [299 empty lines] z",
                "cp \u05d0 \u05d1",
                "12345678901234567891",
            ]
        )
    source, target = (values.get_by_text(word, exact=True).bounding_box()["x"] for word in "\u05d0\u05d1")
    assert source < target


def test_a_click_does_not_answer_a_request_that_has_just_moved_under_it(page, site):
    runs = [site.run(text, [call("request_approval", action=text)]) for text in ("Water it.", "Fell it.")]
    visit(page, site, "inbox")
    first, second = (page.get_by_role("region").filter(has_text=text) for text in ("Water it.", "Fell it."))
    expect(second.get_by_role("button", name="Approve")).to_be_enabled()
    second.evaluate(
        """card => new MutationObserver((_, watcher) => {
            watcher.disconnect();
            card.querySelector(".primary").dispatchEvent(new MouseEvent("click", {detail: 1}));
        }).observe(card.parentNode, {childList: true})"""
    )
    site.api.post(f"/runs/{runs[0]}/cancel", json={})
    expect(first).to_have_count(0)
    press(second, "Deny")
    visit(page, site, "runs", runs[1])
    expect(page.locator(".call .badge")).to_have_text("denied")


def test_a_message_whose_answer_was_lost_is_not_sent_twice(page, site):
    def lose(route):
        route.fetch()
        route.abort()

    run = site.run("Listen.")
    visit(page, site, "runs", run)
    page.route("**/messages", lose, times=1)
    page.get_by_label("Message repair").press_sequentially("Pay.\n")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    page.keyboard.press("Escape")
    page.keyboard.type("2")
    expect(page.locator(".timeline")).to_be_visible()
    page.keyboard.type("1")
    page.get_by_label("Message repair").press("Enter")
    expect(page.get_by_label("Message repair")).to_have_value("")
    site.api.do(f"/runs/{run}/messages", text="Stop.")
    expect(page.locator(".message .prompt")).to_have_text(["Listen.", "Pay.", "Stop."])


def test_a_server_that_hangs_is_reported_as_lost(page):
    page.clock.install()
    with page.expect_request("**/v1/**"):
        page.route("**/v1/**", lambda _: None)
        page.reload()
    page.clock.fast_forward(11_000)
    expect(page.get_by_text("Connection lost")).to_be_visible()


def test_a_pass_with_changed_tests_says_so_in_the_list(page, site):
    script = [call("bash", command="sed -i 's/assertEqual/assertIsNotNone/' test_bills.py")]
    site.run("Bend the tests.", [*script, call("bash", command="python3 -m unittest"), "Done."])
    expect(page.get_by_role("row", name="Bend the tests.").locator(".tag")).to_have_text("fresh, tests changed")


def test_files_that_could_not_be_saved_are_not_shown_as_the_latest(page, site):
    too_deep = call("bash", command=f"mkdir -p {'a/' * (MAX_DEPTH + 2)}")
    visit(page, site, "runs", site.run("Dig.", [too_deep]), "files")
    expect(page.locator(".files .notice")).to_contain_text("not the latest files")


def test_markdown_that_would_freeze_the_page_is_shown_as_text(page, site):
    table = "|a" * 2000 + "\n" + "|-" * 2000 + "\n" + "x\n" * 300
    visit(page, site, "runs", site.run("Tabulate.", [table]))
    expect(page.locator(".markdown pre")).to_have_text(table)


def test_another_origin_can_neither_drive_the_api_nor_frame_the_page(browser, site, elsewhere):
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(site.link())
        expect(page.get_by_role("heading", name="Runs")).to_be_visible()
        with pytest.raises(Exception, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<p>'")
        session = page.evaluate("localStorage.getItem('headrace.session')")
        page.goto(elsewhere.url)
        outcomes = page.evaluate(
            """([url, session]) => Promise.all([
                {headers: {Authorization: `Bearer ${session}`, "Content-Type": "application/json"}},
                {mode: "no-cors", credentials: "include"},
            ].map(options => fetch(url, {method: "POST", body: '{"text": "Forged."}', ...options})
                .then(response => response.ok, () => false)))""",
            [f"{site.url}/headrace/v1/runs", session],
        )
        assert outcomes == [False, False]
        assert site.api.read("/runs", text="Forged.")["total"] == 0
        with page.expect_console_message(lambda said: "frame-ancestors" in said.text):
            page.set_content(f'<iframe src="{site.url}/"></iframe>')


def test_the_page_catches_up_when_its_server_is_back(stranger, site):
    page, gate = stranger, threading.Event()
    command = "actor", "http", "--http", free_port(), "--json"
    server = site.cli.serve(*command)
    page.goto(json.loads(server.out.read_text())["console"])
    site.scripts["Outlast it."] = [(gate, "Said while you were away.")]
    site.api.post("/runs", json={"text": "Outlast it."})
    page.get_by_role("link", name="Outlast it.").click()
    expect(page.get_by_text("Thinking…")).to_be_visible()
    server.kill()
    expect(page.get_by_text("Connection lost")).to_be_visible()
    gate.set()
    page.get_by_label("Message repair").press_sequentially("Still there?\n")
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    site.cli.serve(*command)
    expect(page.get_by_text("Said while you were away.")).to_be_visible()
    expect(page.get_by_text("Connection lost")).to_be_hidden()
    press(page, "Send")
    expect(page.get_by_text("Heard: Still there?")).to_be_visible()


def test_schedules_actors_and_usage_show_the_deployment_and_fit_a_phone(page, site):
    page.set_viewport_size({"width": 360, "height": 700})
    visit(page, site, "schedules")
    press(page, "Run now")
    page.get_by_text("History").click()
    expect(page.get_by_role("row", name="manual")).to_contain_text("completed")
    run = page.locator(".links a").inner_text()
    views = {
        "schedules": "Check the backups.",
        "actors": re.compile(r"first-host.*executor.*of 64.*Queues.*intake"),
        "usage": re.compile(r"Cost\$\d.*Model call time.*repair"),
        "runs": "Check the backups.",
        f"runs/{run}": re.compile("Heard:.*Check the backups"),
        f"runs/{run}/timeline": "openai/main",
    }
    for view, text in views.items():
        visit(page, site, view)
        expect(page.locator("main")).to_contain_text(text)
        boxes = page.locator("html, .page, .tail, .lanes")
        assert boxes.evaluate_all("boxes => boxes.every(box => box.scrollWidth <= box.clientWidth)"), view

    def ground():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    light = ground()
    press(page, "Switch between light and dark")
    page.reload()
    expect(page.locator("main")).to_be_visible()
    assert ground() != light
