import json
import random
import re
import subprocess
import sys
import time
import uuid

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

import truepath
from tests.instrumentation.support import API_KEY, CARD, PASSWORD, Sink, one, run_ids
from truepath import wire
from truepath.masking import Masker
from truepath.wire import MASKED

masker = Masker()
JWT = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl"
SECRETS = [
    ("card {}.", CARD),
    ("card {} exp 12/29", "4111 1111 1111 1111"),
    ("ref 2024 {}", "5555-5555-5555-4444"),
    ("amex:{}", "3782 822463 10005"),
    ("card_{}", "6011111111111117"),
    ("line\\n{}", "2223003122003222"),
    ("q=pay%20{}", CARD),
    ("号码{}。", CARD),
    ("Incorrect API key provided: {}", API_KEY),
    ("key={}", "sk_live_" + "a1B2" * 6),
    ("{} was refused", "AKIA" + "ABCD2345" * 2),
    ("using {}", "ghp_" + "a1B2" * 9),
    ("jwt {}", JWT),
    ("Authorization: Bearer {}", "abc123def456"),
    ("sent Basic {} twice", "dXNlcjpwYXNzd29yZA=="),
    ("postgres://app:{}@db/pay", "p@ss:word"),
    ("{}-----END RSA PRIVATE KEY-----", "-----BEGIN RSA PRIVATE KEY-----\nMIIB\nAAAA\n"),
    ("login(user='ann', password='{}')", "two words"),
    ("{{'api_key': '{}', 'n': 1}}", "k"),
    ('failed: {{"client_secret": "{}", "n": 1', 'a\\"b'),
    ('body={{\\"password\\":\\"{}\\"}}', "x y"),
    ("https://shop.example/?access_token={}&order=7", "abc"),
    ("PGPASSWORD={} psql", "p&ss;word"),
    ("Server=db;Pwd={};Database=pay", "x"),
    ("Cookie: {}", "a=1; session=2"),
    ("My password is {}.", "hunter2"),
    ("wrong password {} for ann", PASSWORD),
    ("İİ PASSWORD IS {}", "hunter2"),
    ("https://{}@git.example", API_KEY),
    ("cvv {}", "123"),
    ("<password>{}</password>", "x y"),
    ("run --password {} now", "letmein"),
]
HARMLESS = [
    "ORD-4111111111111111",
    "order 402-1234567-1234567 and ord_4111111111111111",
    "4111111111111112",
    "1767372878123456789 1767372878123 20270102165438123 2027-01-02 16:54:38",
    "0.4111111111111111",
    "41111111-4111-1111-1111-111111111111 a4111111111111111",
    "The password is wrong. Reset your password or token 3 of 9.",
    "Basic understanding of the task-management-dashboard-2027 and sk-learn-compatible-estimators",
    "the bearer instrument",
    "https://shop.example:8443/a@b and https://shop.example:8443?mail=a@b.example",
    '{"max_tokens": 5, "next_page_token": "abc", "has_password": true, "password": null, "spin": 1}',
    '{"authorization": {"id": "auth_1", "status": "approved"}, "idempotency_key": "k"}',
    '{"authorization": {"id": "auth_1"}, "amount": 4111111111111111.25}',
]


def hint_finds(hint, text):
    """As the collector looks: with RE2, in bytes, between a length byte and a tag byte."""
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1
    return bool(re2.search(hint.encode(), b"7" + text.encode() + b"0", options)) and bool(re.search(hint, text))


@pytest.mark.parametrize(("around", "secret"), SECRETS)
def test_a_secret_is_masked_in_text_and_at_any_depth_of_json(around, secret):
    text, expected = around.format(secret), around.format(MASKED)
    for _ in range(3):
        assert masker.mask(text) == expected and masker.mask(expected) is expected
        assert hint_finds(masker.hint, text)
        text, expected = (json.dumps({"note": each}, ensure_ascii=False) for each in (text, expected))


@pytest.mark.parametrize("text", HARMLESS)
def test_ordinary_text_is_left_alone(text):
    assert masker.mask(text) is text


def test_generated_ids_are_left_alone():
    rng = random.Random(1)
    for _ in range(2000):
        ids = [str(uuid.UUID(int=rng.getrandbits(128))), rng.randbytes(16).hex(), f"ORD-{rng.randrange(10**16)}"]
        text = json.dumps([*ids, rng.randrange(16 * 10**17, 21 * 10**17), rng.random(), rng.randrange(10**13)])
        assert masker.mask(text) is text


def test_json_keeps_everything_but_its_secrets():
    text = f'{{"n": {CARD}, "{CARD}": 1.10, "pin": 1234, "pin": "x", "credentials": {{"a": ["}}"]}}, "z": 1{"0" * 30}}}'
    mark = f'"{MASKED}"'
    expected = f'{{"n": {mark}, {mark}: 1.10, "pin": {mark}, "pin": {mark}, "credentials": {mark}, "z": 1{"0" * 30}}}'
    assert masker.mask(text) == expected


@pytest.mark.parametrize(
    "value", [[["x-api-key", "abc"]], {"name": "DB_PASSWORD", "value": "abc"}, {"key": "token", "value": "abc"}]
)
def test_a_secret_named_by_its_neighbour_is_masked(value):
    assert masker.mask(json.dumps(value)) == json.dumps(value).replace("abc", MASKED)


def test_secret_fields():
    secret = "password http.request.header.authorization api_key apiKey X-API-Key AWS_SECRET_ACCESS_KEY githubToken"
    for key in secret.split():
        assert masker.is_secret_field(key) and hint_finds(masker.hint, key + "\x12")
    plain = "gen_ai.usage.input_tokens max_tokens token_count idempotency_key nextPageToken authorization_code key"
    assert not any(map(masker.is_secret_field, [*plain.split(), "gen_ai.server.time_to_first_token", "shipping"]))
    assert not hint_finds(masker.hint, "gen_ai.usage.input_tokens\x12 openinference.span.kind\x12 order-12345")


def test_users_add_fields_and_patterns():
    own = Masker(fields=["date_of_birth"], patterns=[r"\bACME-\d{6}\b", "mask"])
    text = f'{{"customerDateOfBirth": "1990-01-01", "note": "ACME-123456", "card": "{CARD}"}}'
    assert set(json.loads(own.mask(text)).values()) == {MASKED} and own.mask(own.mask(text)) == own.mask(text)
    assert hint_finds(own.hint, "ACME-123456") and not hint_finds(own.hint, "hello")
    rich = Masker(patterns=[r"(?<=id )\d+"])
    assert rich.mask("id 12") == f"id {MASKED}" and hint_finds(rich.hint, "id 12")
    with pytest.raises(ValueError, match="not a regular expression"):
        Masker(patterns=["("])


PIECES = [CARD, API_KEY, JWT, MASKED, "password", "token", "cookie", "Bearer ", " is ", "://", "a1", "4111 ", "é"]
texts = st.lists(st.sampled_from([*PIECES, *"\"'\\=: ,.-@&[]{}()<>\n"]), max_size=10).map("".join)
documents = st.recursive(
    texts | st.just(int(CARD)),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner) | inner.map(json.dumps),
    max_leaves=4,
)


@settings(max_examples=200)
@given(texts, documents)
def test_masking_is_idempotent_keeps_json_valid_and_is_hinted(text, document):
    for original in (text, json.dumps(document)):
        masked = masker.mask(original)
        assert masker.mask(masked) is masked
        assert masked is original or re.search(masker.hint, original)
    json.loads(masked)


@pytest.mark.parametrize(
    "unit",
    [*PIECES[2:], "4", "sk-", "eyJ", "://a:", "://", "pin=", "pin='", "pin=[", "pin>", "\\", "Basic A", "pin is a"],
)
def test_no_input_takes_more_than_linear_time(unit):
    def seconds(length):
        text = f"pin=1 {JWT} ://a:b@ {API_KEY} " + unit * (length // len(unit))
        began = time.thread_time()
        masker.mask(text)
        return time.thread_time() - began

    # Sixteen times the text: a quadratic pattern would take 256 times as long.
    assert seconds(48_000) < 80 * seconds(3_000) + 0.01


def test_planted_secrets_are_nowhere_in_what_is_spooled_carried_logged_or_sent(tmp_path, monkeypatch, caplog):
    leak = f"key {API_KEY}, card {CARD}, password={PASSWORD}"
    monkeypatch.setenv("OTEL_RESOURCE_ATTRIBUTES", f"deploy.key={API_KEY},db.password={PASSWORD}")
    sink = Sink()
    truepath.configure(sink.url, token=API_KEY)

    @truepath.step(f"charge {CARD}")
    def charge(order_id, card, password, options):
        truepath.read(f"card:{CARD}", CARD)
        with truepath.tracer_provider().get_tracer("llm").start_as_current_span(leak) as span:
            span.set_attributes({"prompt": leak, "number": int(CARD), "list": [leak], "api_key": PASSWORD})
            raise ValueError(leak)

    with truepath.run(leak, input={"text": leak}, id=f"run {CARD}", task_id=CARD, version=API_KEY) as run:
        truepath.message("user", leak)
        truepath.reason(leak)
        carriers = [truepath.handoff(to=leak, message={"password": PASSWORD, "card": int(CARD)})]
        with truepath.resume(carriers[0]), truepath.agent(API_KEY):
            with pytest.raises(ValueError, match=CARD):
                charge("ORD-4111111111111112", int(CARD), PASSWORD, json.dumps({"auth": {"key": API_KEY}}))
            carriers.append(truepath.reply())
        run.set_output(leak.encode())

    assert not truepath.flush()
    spooled = b"".join(path.read_bytes() + bytes(path) for path in tmp_path.rglob("*.otlp"))
    with sink:
        assert truepath.flush()
    for place in (spooled, b"".join(sink.bodies), str(carriers).encode(), caplog.text.encode()):
        assert place and not [secret for secret in (API_KEY, CARD, PASSWORD) if secret.encode() in place]
    assert b"ORD-4111111111111112" in spooled and run_ids(sink.spans) == {run.id} and len(sink.spans) == 9


def test_an_error_message_that_quotes_a_secret_argument_is_masked(sent):
    @truepath.step
    def log_in(user, options):
        options["word"] = "sesame"
        raise PermissionError(f"{user}/{options['password']}/{options['word']} was refused")

    @truepath.workflow
    def pay(api_key):
        with truepath.tracer_provider().get_tracer("framework").start_as_current_span("tool"):
            log_in("ann", {"password": PASSWORD})

    with pytest.raises(PermissionError):
        pay("sesame")
    assert [span.error.endswith(f"ann/{MASKED}/{MASKED} was refused") for span in sent.spans] == [True] * 3
    assert not re.search(f"{PASSWORD}|sesame".encode(), b"".join(sent.requests))


def test_ids_that_hold_a_secret_stay_distinct_and_stable(sent):
    for card in (CARD, "5555555555554444", CARD):
        with truepath.run("payment", task_id=card):
            pass
    first, second, third = (span.attributes[wire.TASK_ID] for span in sent.spans)
    assert first == third != second and masker.mask(first) is first


def test_configured_fields_and_patterns_apply(sent, monkeypatch):
    monkeypatch.setenv("TRUEPATH_MASK_FIELDS", "iban, ssn")
    truepath.configure(mask_patterns=[r"EMP\d+"])
    truepath.step("pay")(lambda iban, note: None)("DE89", "for EMP12")
    assert one(sent.spans, "pay").attributes[wire.TOOL_ARGUMENTS] == f'{{"iban":"{MASKED}","note":"for {MASKED}"}}'


def test_the_masker_imports_nothing_heavy():
    code = "import sys, truepath.masking; print([m for m in sys.modules if m.startswith(('opentel', 'google.proto'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
