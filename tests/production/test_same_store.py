"""The embedded store's own tests, run again through the driver's HTTP client."""

from tests.spine.conftest import pipeline  # noqa: F401
from tests.spine.test_closing import *  # noqa: F403
from tests.spine.test_joining import *  # noqa: F403
