"""The pytest plugin. See docs/testing.md.

Every suite that has Truepath installed loads this module, so it imports nothing of ours until a test asks for it.
"""

from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from truepath_console.pytest_plugin.recorder import Recorder
    from truepath_console.pytest_plugin.workbench import Workbench


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("truepath_templates", "Truepath templates: files, or folders of them.", type="paths")
    parser.addini("truepath_conventions", "Files that tell Truepath how to read more kinds of span.", type="paths")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "truepath(*templates): the templates that truepath_runs scores this test by.")


@pytest.fixture(scope="session")
def _truepath_workbench(pytestconfig: pytest.Config) -> Iterator["Workbench"]:
    try:
        import_module("truepath_console.pytest_plugin.workbench")
    except ModuleNotFoundError as error:
        missing = f"truepath_runs needs Truepath's [server] extra, and {error.name} is not installed."
        raise pytest.fail.Exception(missing, pytrace=False) from None
    from truepath_console.pytest_plugin.workbench import Workbench

    with Workbench(pytestconfig.rootpath, pytestconfig.getini("truepath_conventions")) as workbench:
        yield workbench


@pytest.fixture
def truepath_runs(request: pytest.FixtureRequest, _truepath_workbench: "Workbench") -> Iterator["Recorder"]:
    """The runs that this test makes, kept in memory instead of sent, with assertions on them."""
    from truepath.testing import capture
    from truepath_console.pytest_plugin.recorder import Recorder

    marker = request.node.get_closest_marker("truepath")
    if marker and (marker.kwargs or not marker.args):
        pytest.fail('The marker takes templates, as in @pytest.mark.truepath("payment.yaml").', pytrace=False)
    templates = _truepath_workbench.templates(marker.args if marker else request.config.getini("truepath_templates"))
    with capture() as captured:
        yield Recorder(captured, _truepath_workbench, templates)
