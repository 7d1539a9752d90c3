"""What a person does in a real browser."""

import json
import re
import subprocess
import sys

from playwright.sync_api import expect

from tests.support import Server, environment, eventually


def test_from_the_demos_alert_to_the_step_at_fault_and_a_review(page, tmp_path):
    with Server(tmp_path, command="demo") as demo:
        page.goto(demo.url)
        expect(page.get_by_text("Simulated.")).to_be_visible()
        # Nothing reloads the page: the alert and the drop arrive by themselves.
        alert = page.locator(".incident.open")
        expect(alert).to_contain_text("agent risk skips risk_check", timeout=60_000)
        expect(page.locator(".plot")).not_to_have_accessible_name(re.compile("between 1.000"), timeout=30_000)

        page.goto(eventually(lambda: re.search(r"Incident: (\S+)", demo.log))[1])
        expect(page.get_by_role("heading", level=1)).to_contain_text("agent risk skips risk_check")
        page.get_by_role("button", name="Acknowledge").click()
        expect(page.get_by_text("Acknowledged")).to_be_visible()
        page.get_by_role("group", name="Runs behind the incident").get_by_role("link").last.click()
        page.get_by_role("link", name="risk_check skipped").click()
        step = page.locator(":target")
        expect(step).to_be_in_viewport()
        expect(step.locator("strong")).to_have_text("risk_check")
        expect(step.locator(".who")).to_have_text("risk")
        expect(page.locator(".lanes li")).to_have_text(["intake", "risk", "ledger"])
        run_id = page.get_by_role("heading", level=1).inner_text()

        page.get_by_label("Confirm the violation").first.check()
        page.get_by_label("Note").fill("Returning customers must be screened too.")
        page.get_by_role("button", name="Save the review").click()
        expect(page.locator(".reviewed")).to_contain_text("risk_check skipped, confirmed")
        page.get_by_role("link", name="Review", exact=True).click()
        with page.expect_download() as download:
            page.get_by_role("link", name="Export JSON Lines").click()
        (review,) = map(json.loads, download.value.path().read_text().splitlines())
        assert (review["run_id"], review["note"]) == (run_id, "Returning customers must be screened too.")
        assert [(each["rule"], each["agent"]) for each in review["rulings"]] == [("missing:risk_check", "risk")]
        page.close()
    assert page.complaints == []
    assert all(address.startswith(demo.url) for address in page.asked)


def test_the_first_page_gives_code_that_works_and_then_offers_a_draft(page, tmp_path):
    with Server(tmp_path) as server:
        for path in ("runs", "incidents", "review", "process", "reliability", "reproducibility", "compare"):
            page.goto(f"{server.url}/{path}")
            expect(page.locator(".empty")).to_be_visible()
        page.goto(server.url)
        code = page.locator("#snippet").inner_text()
        page.get_by_role("button", name="Pause").focus()
        subprocess.run([sys.executable, "-c", code], check=True, env=environment(TRUEPATH_SPOOL_DIR=str(tmp_path)))

        expect(page.get_by_role("heading", level=1)).to_have_text("my_workflow", timeout=45_000)
        expect(page.get_by_role("button", name="Pause")).to_be_focused()
        page.get_by_role("link", name="See the draft").click()
        expect(page.locator("#draft")).to_contain_text("id: risk_check")
    assert page.complaints == []
