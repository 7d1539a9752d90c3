import pytest
from playwright.sync_api import sync_playwright

from tests.console.site import open_site

FLAGS = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    # Any name in .test stands for another site, on this machine.
    "--host-resolver-rules=MAP *.test 127.0.0.1",
)


# Playwright keeps an event loop running in this thread, so it must not outlive the module that uses it.
@pytest.fixture(scope="module")
def browser(program):
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@pytest.fixture
def page(browser):
    """A page that notes its complaints and every address that it asks for."""
    with browser.new_context() as context:
        page = context.new_page()
        page.complaints, page.asked = [], []
        page.on("console", lambda line: line.type in ("error", "warning") and page.complaints.append(line.text))
        page.on("pageerror", lambda error: page.complaints.append(str(error)))
        page.on("dialog", lambda dialog: (page.complaints.append(f"a dialog: {dialog.message}"), dialog.dismiss()))
        page.on("request", lambda request: page.asked.append(request.url))
        yield page


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    with open_site(tmp_path_factory.mktemp("site")) as server:
        yield server
