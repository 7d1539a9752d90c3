import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

import truepath
from tests.fidelity.building import template_text
from tests.support import environment
from truepath_analytics import guard
from truepath_analytics.fidelity import parse_template

ROOT = Path(__file__).parents[2]
CHECKOUT = ROOT / "examples/templates/checkout.yaml"


def template(body):
    return parse_template(template_text(body))


def do(name, result="ok", /, **arguments):
    with truepath.step(name, arguments=arguments) as step:
        step.set_result(result)


def screen(order="a", result="pass"):
    do("auth")
    do("risk_check", result, order_id=order)


def blocked(name, /, **arguments):
    with pytest.raises(truepath.Blocked) as caught:
        do(name, **arguments)
    return caught.value


def rules(error):
    return [rule for rule, _ in error.violations]


@contextmanager
def elsewhere(headers, source=CHECKOUT, **options):
    """Resumes under a guard of its own, which like another process's knows only what the carrier holds."""
    with guard.install(source, **options), truepath.resume(headers) as run:
        yield run


def python(*arguments, **options):
    """Runs a program that sends nothing."""
    command, env = [sys.executable, *map(str, arguments)], environment(TRUEPATH_ENABLED="false")
    done = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120, **options)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout
