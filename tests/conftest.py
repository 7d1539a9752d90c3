import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def unavailable(reason):
    """Skip, except under .ci/run, where everything must be there."""
    if os.environ.get("TRUEPATH_TEST_REQUIRE_ALL"):
        pytest.fail(reason)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "data").is_dir():
        unavailable("needs the public traces in ../shared")
    return folder


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or unavailable(f"needs {name} on PATH")
