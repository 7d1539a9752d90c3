import json

import jsonschema_rs
import pytest
import yaml

from tests.conftest import ROOT
from tests.fidelity.building import PAYMENT, template_text
from truepath_analytics.fidelity import json_schema, load_template, parse_template
from truepath_collector.errors import InputError

BOMB = "steps:\n- id: a\n  arguments:\n    x0: &x0 [1, 1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"    x{n}: &x{n} [{', '.join([f'*x{n - 1}'] * 9)}]\n" for n in range(1, 10)
)


def parsed(body):
    return parse_template(template_text(body), "t.yaml")


@pytest.mark.parametrize(
    ("body", "line", "words"),
    [
        ("steps:\n- id: a\n  mandatroy: true", 5, "unknown key 'mandatroy'; did you mean 'mandatory'?"),
        ("stpes: []", 3, "did you mean 'steps'?"),
        ("steps:\n- id: a\n  must_follow:\n  - {stepp: a}", 6, "did you mean 'step'?"),
        ("steps:\n- id: auth\n- id: b\n  must_follow:\n  - atuh", 7, "no step 'atuh'; did you mean 'auth'?"),
        ("steps:\n- id: a\n  on_error: b", 5, "no step 'b'"),
        ("steps:\n- {id: a, must_follow: b}\n- {id: b, must_follow: a}", 4, "a follows b follows a"),
        ("steps:\n- {id: a, must_follow: a}", 4, "a follows a"),
        ("steps:\n- id: a\n- id: a", 5, "two steps have the id 'a'"),
        ("steps:\n- id: a\n  id: b", 5, "'id' is given twice (first on line 4)"),
        ("steps:\n- mandatory: true", 4, "'id' is missing"),
        ("steps:\n- auth", 4, "should be a mapping"),
        ("steps:\n- id: run", 4, "match: run"),
        ("steps:\n- id: a\n  mandatory: perhaps", 5, "'mandatory' should be a valid boolean, not \"perhaps\""),
        ("steps:\n- id: a\n  max_count: 0", 5, "greater than or equal to 1"),
        ("steps:\n- id: a\n  max_count: true", 5, "'max_count'"),
        ("steps:\n- id: a\n  precondition:", 5, "'precondition' has no value"),
        ("steps:\n- id: a\n  when:", 5, "'when' has no value"),
        ("steps:\n- id: a\n  mandatory: true\n  forbidden: true", 6, "both mandatory and forbidden"),
        ("steps:\n- id: check\n  precondition:\n    x: chekc.result", 6, "'chekc' is not a step"),
        ("steps:\n- id: a\n  precondition: a.reslt == 1", 5, "did you mean 'result'?"),
        ("steps:\n- id: a\n  precondition: result == 1", 5, "'result' is not a step"),
        ("steps:\n- id: a\n  precondition: args.x = 1", 5, "Syntax error"),
        ("steps:\n- id: a\n  precondition: args.x.lower() == 'a'", 5, "no function 'lower'"),
        ("steps:\n- id: a\n  precondition: size(args.x) == 'a'", 5, "no matching overload"),
        ("steps:\n- id: a\n  precondition: size(args.x)", 5, "not true or false"),
        ("steps:\n- id: a\n  precondition: !has(args.x)", 5, "in quotes"),
        ("steps:\n- id: a\n  precondition: args.x ? true : false", 5, "in quotes"),
        ("steps:\n- id: risk-check\n  precondition: risk-check.result == 1", 5, "'risk-check' cannot be named"),
        ("steps:\n- id: a\n  arguments: {type: objekt}", 5, "not a valid JSON Schema"),
        ("steps:\n- id: a\n  arguments: {$ref: 'file:///no/such.json'}", 5, "not a valid JSON Schema"),
        ("steps:\n- id: a\n  arguments:\n    amount: {type: number}", 5, "'amount' is not a JSON Schema keyword"),
        ("steps:\n- id: a\n  arguments:\n    properties: {n: {maximun: 5}}", 5, "did you mean 'maximum'?"),
        ("steps:\n- id: a\n  python: os.system", 5, "no Python rule 'os.system' is registered"),
        ("steps:\n- {id: a, message: user, match: b}", 4, "cannot have 'match'"),
        ("steps:\n- id: a\n  must_follow: [b\n- id: b", 5, "not valid YAML"),
        ("steps:\n- id:\xa0a\n  mandatory: true", 4, "no-break space"),
        ("steps:\n- id: AUTH\n- {id: b, must_follow: auth}", 5, "did you mean 'AUTH'?"),
        ("steps:\n- id: a\n\tmandatory: true", 5, "tab"),
        ("steps: !!python/object/apply:os.getcwd []", 3, "tag"),
        ("steps: &loop [*loop]", 3, "alias contains itself"),
        ("timeout: soon\nsteps: [{id: a}]", 3, "15m"),
        ("objective: 95\nsteps: [{id: a}]", 3, "less than or equal to 1"),
        ("consistent: [a, a]", 3, "given twice"),
        ("steps: []", 1, "no steps"),
        pytest.param(BOMB, 6, "too large", id="alias blow-up"),
        pytest.param("steps:\n" + "".join(f"- id: s{n}\n" for n in range(1001)), 3, "at most 1,000", id="too long"),
    ],
)
def test_an_error_gives_the_line_and_the_cause(body, line, words):
    with pytest.raises(InputError) as caught:
        parsed(body)

    assert words in caught.value.cause
    assert str(caught.value).startswith(f"t.yaml:{line}: ")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "starts with 'workflow_template:'"),
        (b"name: a\nsteps: []", "starts with 'workflow_template:'"),
        (b"# caf\xe9", "UTF-8"),
        (b"a: \x01", "control character"),
        (b"- " * 5000, "nested"),
        (b"#" * (2**20 + 1), "1 MiB"),
        (None, "No such file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_template(tmp_path, content, words):
    if content is not None:
        (tmp_path / "t.yaml").write_bytes(content)

    with pytest.raises(InputError, match=words):
        load_template(tmp_path / "t.yaml")


def test_a_file_from_windows_is_the_same_template(tmp_path):
    (tmp_path / "t.yaml").write_bytes(template_text(PAYMENT).replace("\n", "\r\n").encode("utf-8-sig"))

    assert load_template(tmp_path / "t.yaml").version == parsed(PAYMENT).version


def test_yaml_does_not_reinterpret_what_was_typed():
    template = parsed(
        "version: 1.10\ntimeout: 15m\nsteps: [&a {id: no, match: [012, 2024-05-15], mandatory: yes}, {<<: *a, id: on}]"
    )

    assert template.version.startswith("1.10+")
    assert template.timeout == 900
    assert [(step.id, step.match, step.mandatory) for step in template.steps] == [
        (id, ("012", "2024-05-15"), True) for id in ("no", "on")
    ]


def test_the_version_follows_what_can_change_a_score():
    same = [
        PAYMENT,
        "# why\nobjective: 0.9" + PAYMENT,
        PAYMENT.replace("id: auth,", "description: Who, id: auth, weight: 1,"),
    ]
    others = [PAYMENT.replace("'pass'", "'ok'"), "weights: {order: 1}" + PAYMENT, "timeout: 5" + PAYMENT]

    assert len({parsed(body).version for body in same}) == 1
    assert len({parsed(body).version for body in (PAYMENT, *others)}) == 4


def test_claims():
    both = parsed("applies_to: {service: 'pay-*', agent: [risk]}" + PAYMENT)

    assert both.claims("pay-eu", ["intake", "risk"])
    assert not both.claims("pay-eu", ["intake"]) and not both.claims("shop", ["risk"])
    assert not parsed(PAYMENT).claims("pay-eu", ["risk"])


def test_steps_that_match_nothing_get_the_nearest_names():
    template = parsed(PAYMENT + "  - {id: wipe, forbidden: true}\n  - {id: user, message: user}")

    assert template.unmatched(["auth", "RiskCheck", "debit", "log"]) == {"risk_check": ["RiskCheck"]}


def test_the_published_schema_is_current_and_fits_the_examples():
    published = json.loads((ROOT / "docs/template.schema.json").read_text())
    validator = jsonschema_rs.validator_for(published)

    assert published == json_schema(), "run: truepath template schema > docs/template.schema.json"
    for path in (ROOT / "examples/templates").glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid(yaml.safe_load(template_text("steps: [{id: a, mandatroy: true}]")))
