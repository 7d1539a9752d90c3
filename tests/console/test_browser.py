"""Every page in a real browser: hostile text, small screens, the keyboard, other sites and single files."""

import http.server
import threading
from urllib.parse import quote, urlencode

import pytest
from playwright.sync_api import expect

from tests.console.site import LONG_FAULT, MARKUP, ODD_IDS, SKIPS, marked
from tests.support import Trace, cli, request_of, trace_file
from truepath_collector.otlp_json import dump_request

PAYMENT = "workflow=standard_payment"


def address(run_id):
    return f"/runs/{quote(run_id, safe='')}"


def test_markup_stays_text_on_every_page_even_at_phone_width(site, page):
    answers = {"run_id": MARKUP, "decisions": {"forbidden:act": "accepted"}, "note": MARKUP, "reviewer": MARKUP}
    site.http.post("/api/reviews", json=answers).raise_for_status()
    (incident,) = site.get("/api/incidents", workflow=MARKUP)
    about = urlencode({"workflow": MARKUP})
    sections = ("", "runs", "review", "incidents", "process", "draft", "reliability", "reproducibility", "compare")
    paths = [
        *(f"/{section}?{about}" for section in sections),
        "/runs?" + urlencode(dict.fromkeys(("agent", "rule", "id", "task", "version"), MARKUP)),
        f"/reliability?{about}&change=retry&state={quote(MARKUP)}x",
        "/reproducibility/runs?" + urlencode({"first": MARKUP, "second": MARKUP + "2"}),
        f"/incidents/{incident['id']}",
        address(MARKUP),
        address(MARKUP) + "?view=spans",
    ]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in paths:
        response = page.goto(site.url + path)
        assert response.status == 200, path
        assert "script-src 'self';" in response.headers["content-security-policy"]
        assert "img id=planted" in page.locator("main").text_content(), path
        assert page.locator("img, #planted, [onerror]").count() == 0, path
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
    assert page.complaints == []


def test_a_run_with_any_id_opens_from_its_link(site, page):
    for run_id in ODD_IDS:
        page.goto(f"{site.url}/runs?" + urlencode({"workflow": "=odd", "id": run_id}))
        page.locator("a.id").click()
        assert page.locator("h1").text_content() == run_id
        answer = page.get_by_role("link", name="JSON").evaluate("link => fetch(link.href).then(got => got.json())")
        assert answer["id"] == run_id
    assert page.complaints == []


def test_filters_and_a_review_by_keyboard_alone(site, page):
    def tab_to(control):
        for _ in range(80):
            page.keyboard.press("Tab")
            if control.evaluate("control => control === document.activeElement"):
                assert control.evaluate("control => getComputedStyle(control).outlineStyle") != "none"
                return
        raise AssertionError(f"Tab never reaches {control}")

    def enter():
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.goto(f"{site.url}/runs")
    tab_to(page.get_by_label("Run id starts with"))
    page.keyboard.type(SKIPS[0])
    enter()
    assert page.url == f"{site.url}/runs?{urlencode({'id': SKIPS[0]})}&order=newest"
    tab_to(page.get_by_role("link", name=SKIPS[0]))
    enter()
    tab_to(page.get_by_label("Confirm the violation").first)
    page.keyboard.press("ArrowRight")
    tab_to(page.get_by_role("button", name="Save and open the next run"))
    enter()
    assert (
        page.locator("h1").text_content()
        == site.get("/api/reviews/queue", workflow="standard_payment")["runs"][0]["id"]
    )
    page.goto(site.url + address(SKIPS[0]))
    expect(page.locator(".reviewed").first).to_contain_text("risk_check skipped, accepted as harmless")


def test_a_long_run_opens_at_its_fault_and_stays_small(site, page):
    response = page.goto(f"{site.url}/runs/long")
    assert len(response.body()) < 400_000
    page.get_by_role("link", name="debit used, though forbidden").click()
    expect(page.locator(":target .number")).to_have_text(str(LONG_FAULT))
    page.get_by_role("link", name="Last").first.click()
    expect(page.locator(".steps > li .number").last).to_have_text("5000")


def test_the_analyses_tell_the_same_story_as_the_runs(site, page):
    page.goto(f"{site.url}/process?{PAYMENT}")
    expect(page.locator(".edge.deviant title")).to_have_text([f"auth → debit: {len(SKIPS)} runs, breaking a rule"])
    page.get_by_role("link", name="risk_check skipped").click()
    expect(page.get_by_role("heading", level=2)).to_have_text(f"{len(SKIPS)} runs")

    page.goto(f"{site.url}/reliability?{PAYMENT}")
    expect(page.locator(".stat .value").first).to_have_text("90.0%")
    page.locator("[name=state]").select_option("debit")
    page.locator("[name=change]").select_option("fallback")
    page.get_by_label("With a chance of").fill("50")
    page.get_by_role("button", name="Try it").click()
    tried = site.get("/api/reliability/what-if", workflow="standard_payment", fallback="debit=0.5")
    expect(page.get_by_role("status")).to_have_text(tried["words"])

    page.goto(f"{site.url}/reproducibility?{PAYMENT}")
    page.get_by_role("link", name="They part at step 2").first.click()
    expect(page.locator(".differs").first).to_contain_text("risk_check")

    page.goto(f"{site.url}/compare?{PAYMENT}")
    expect(page.get_by_role("heading", level=2).first).to_contain_text("2 is worse than 1")
    assert page.complaints == []


@pytest.fixture
def other_site():
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<body>Another site")

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize("host", ["other.test", "127.0.0.1"])
def test_another_site_can_link_here_but_neither_read_nor_post(site, page, other_site, host):
    page.goto(f"http://{host}:{other_site}/")
    attempt = "([address, options]) => fetch(address, options).then(answer => answer.text(), () => 'failed')"
    assert page.evaluate(attempt, [f"{site.url}/api/runs", {}]) == "failed"
    spans = dump_request(request_of(Trace("smuggled").payment())).decode()
    for options in ({"mode": "no-cors"}, {"headers": {"Content-Type": "application/json"}}):
        assert not page.evaluate(attempt, [f"{site.url}/v1/traces", {"method": "POST", "body": spans} | options]).strip(
            "failed"
        )

    target = f"{site.url}/review?run={SKIPS[-1]}"
    form = f'<form method=post action="{target}"><button name="rule:missing:risk_check" value=accepted>Post</form>'
    page.set_content(form)
    with page.expect_response(target) as posted:
        page.get_by_role("button").click()
    assert posted.value.status == 403

    page.goto(f"http://{host}:{other_site}/")
    page.set_content(
        f'<iframe src="{site.url}/runs"></iframe><a href="{site.url}{address(SKIPS[-1])}">From an alert</a>'
    )
    assert page.frame_locator("iframe").get_by_role("link", name="Overview").count() == 0
    page.get_by_role("link", name="From an alert").click()
    expect(page.get_by_role("link", name="Review this run")).to_be_visible()
    assert site.http.get("/api/runs/smuggled").status_code == 404


def test_a_name_that_another_site_points_here_gets_nothing(site, page):
    assert page.goto(f"http://rebound.test:{site.port}/api/runs").status == 403


def test_the_reliability_report_is_one_file(site, page, tmp_path):
    report = tmp_path / "report.html"
    cli("reliability", "--server", site.url, "--workflow", "standard_payment", "--retry", "debit", "--html", report)
    page.goto(report.as_uri())
    expect(page.locator(".stat .value").first).to_have_text("90.0%")
    expect(page.locator(".stats")).to_have_css("display", "grid")
    expect(page.get_by_text("retry it once")).to_be_visible()
    assert (page.complaints, page.asked) == ([], [report.as_uri()])


def test_the_check_report_is_one_file_in_which_markup_stays_text(site, page, tmp_path):
    traces, report = trace_file(tmp_path, *marked(MARKUP, MARKUP)), tmp_path / "report.html"
    cli("check", traces, "--template", site.data.parent / "templates" / "marked.yaml", "--html", report, status=1)
    page.goto(report.as_uri())
    page.locator(".runs a.id").click()
    page.get_by_role("link", name="act used, though forbidden").click()
    expect(page.locator(":target .who")).to_be_visible()
    assert page.locator("img, #planted, script").count() == 0
    assert page.complaints == []
    assert {asked.partition("#")[0] for asked in page.asked} == {report.as_uri()}
