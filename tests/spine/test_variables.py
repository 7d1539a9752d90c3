"""Options that take several values, given in the environment."""

import pytest

from tests.alerts.building import Webhook
from tests.support import Server, cli, eventually

TABLE = "run,step,time,arguments\nA1,auth,2024-01-02,\"{'note': 'badge 12, room 7', 'iban': 'DE89', 'ssn': 'x1'}\"\n"


@pytest.mark.parametrize(
    ("options", "env"),
    [
        ((), {"TRUEPATH_MASK_FIELDS": "iban, ssn", "TRUEPATH_MASK_PATTERNS": "badge \\d{1,3}\nEMP\\d+\n"}),
        (("--mask-field", "iban,ssn", "--mask-pattern", r"badge \d{1,3}"), {"TRUEPATH_MASK_PATTERNS": "room"}),
    ],
)
def test_masks_are_written_as_for_the_decorators(tmp_path, options, env):
    (tmp_path / "steps.csv").write_text(TABLE)

    cli("import", tmp_path / "steps.csv", "--data", tmp_path / "data", *options, env=env)

    stored = cli("export", "--data", tmp_path / "data").stdout
    assert "[truepath:masked], room 7" in stored and stored.count("[truepath:masked]") == 3


def test_headers_for_metrics_keep_their_spaces(tmp_path):
    env = {"TRUEPATH_METRICS_HEADERS": "Authorization: Bearer s3cret\nX-Scope-OrgID: a,b"}
    with Webhook() as hook, Server(tmp_path, "--otlp-metrics", hook.url, "--metrics-interval", 0.2, env=env):
        _, headers, _ = eventually(lambda: hook.requests)[0]

    assert (headers["authorization"], headers["x-scope-orgid"]) == ("Bearer s3cret", "a,b")
