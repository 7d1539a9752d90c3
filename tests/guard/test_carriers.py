import json
import random
import re
import zlib
from base64 import urlsafe_b64decode
from urllib.parse import parse_qs

import pytest

import truepath
from tests.guard.support import CHECKOUT, blocked, do, elsewhere, python, rules, screen, template
from truepath import hooks, wire
from truepath_analytics import guard
from truepath_analytics.fidelity import parse_template

SERVICE = """
import json, sys, truepath
from truepath_analytics import guard
guard.install(sys.argv[1])
with truepath.resume(json.load(sys.stdin)) as run:
    truepath.step("debit")(lambda order_id: "done")("a")
print(json.dumps(run.reply()))
"""


def carried(headers):
    return parse_qs(headers[wire.CARRIER])["guard"][0]


def opened(headers):
    return "".join(zlib.decompress(urlsafe_b64decode(part + "==")).decode() for part in carried(headers).split(".")[1:])


@pytest.fixture(autouse=True)
def installed():
    with guard.install(CHECKOUT):
        yield


def test_another_process_knows_of_the_check_and_its_reply_tells_of_the_debit():
    with truepath.run("checkout"):
        screen()
        reply = python("-c", SERVICE, CHECKOUT, input=json.dumps(truepath.handoff(to="ledger")))
        truepath.join(json.loads(reply))
        assert rules(blocked("debit", order_id="a")) == ["repeat:debit"]


def test_it_carries_only_what_rules_read_and_nothing_masked():
    steps = """
    steps:
      - {id: check, arguments: {required: [note]}, postcondition: result.after == 1}
      - {id: pay, precondition: "check.result.verdict == check.args.who.name && check.result.memo != check.args.pin"}
    """
    guard.install(template(steps))
    with truepath.run("test", input={"address": "UNREAD"}):
        result = {"verdict": "zoë\r\n", "after": "UNREAD", "memo": "BESIDE 4111 1111 1111 1111"}
        do("check", result, note="UNREAD", who={"name": "ann", "born": "UNREAD"}, pin="SECRET")
        do("UNREAD")
        truepath.message("user", "UNREAD")
        headers = truepath.handoff(to="x", message={"text": "UNREAD"})

    assert re.fullmatch(r"[\w.-]+", carried(headers), re.ASCII)
    assert "ann" in opened(headers) and "zoë" in opened(headers)
    assert not re.search("UNREAD|SECRET|BESIDE|1111 1111", opened(headers))


def test_a_long_run_stays_within_the_limit_and_what_was_left_out_is_not_taken_for_absent():
    with truepath.run("checkout"):
        screen("first")
        do("debit", order_id="first")
        for number in range(3000):
            screen(f"order-{number}")
        headers = truepath.handoff(to="ledger")
        assert 1000 < len(carried(headers)) <= 4096
        with elsewhere(headers) as run:
            assert "the limit is 1" in str(blocked("debit", order_id="first"))
            assert "cannot be checked" in str(blocked("debit", order_id="order-0"))
            do("debit", order_id="order-2999")
            do("risk_check", "pass", order_id="order-0")
            do("debit", order_id="order-0")
        truepath.join(run.reply())
        do("debit", order_id="order-1")
        assert rules(blocked("debit", order_id="order-0")) == ["repeat:debit"]


def test_once_debits_are_left_out_a_count_blocks_unless_the_limit_is_raised():
    def batch(**options):
        with guard.install(CHECKOUT, **options), truepath.run("checkout"):
            for number in range(400):
                screen(number)
                do("debit", order_id=number)
            screen("last")
            with elsewhere(truepath.handoff(to="ledger")):
                do("debit", order_id="last")

    with pytest.raises(truepath.Blocked, match="repeat:debit cannot be checked"):
        batch()
    batch(max_carrier_bytes=50_000)


def test_calls_packed_for_one_hand_off_are_up_to_date_in_the_next():
    with truepath.run("checkout"):
        do("auth")
        with truepath.step("risk_check", arguments={"order_id": "slow"}) as slow:
            for number in range(70):
                do("risk_check", "pass", order_id=number)
            with elsewhere(truepath.handoff(to="risk")) as early:
                assert "without waiting" in str(blocked("debit", order_id="slow"))
                do("risk_check", "pass", order_id="theirs")
            slow.set_result("pass")
        for number in range(70, 140):
            do("risk_check", "pass", order_id=number)
        truepath.reply()
        truepath.join(early.reply())  # Their call goes in among those that were packed.
        with elsewhere(truepath.handoff(to="ledger")):
            for order in ("slow", "theirs", *range(140)):
                do("debit", order_id=order)


@pytest.mark.parametrize("width", [1, 60, 300])
@pytest.mark.parametrize("limit", [512, 4096])
def test_a_carrier_holds_the_newest_calls_whatever_their_size(width, limit):
    orders = [random.Random(number).randbytes(width).hex() + f"x{number}" for number in range(700)]
    with guard.install(CHECKOUT, max_carrier_bytes=limit), truepath.run("checkout"):
        for order in orders:
            screen(order)
        text = carried(headers := truepath.handoff(to="ledger"))
    assert (limit * 0.7 if limit > 512 else 0) < len(text) <= limit
    assert (orders[-1] in opened(headers)) == (2 * width < limit // 4) and orders[0] not in opened(headers)


def test_a_carrier_that_lost_its_last_block_is_not_believed():
    with truepath.run("checkout"):
        screen()
        do("debit", order_id="a")
        for _ in range(40):
            screen()
        headers = truepath.handoff(to="ledger")
    text = carried(headers)
    with elsewhere({wire.CARRIER: headers[wire.CARRIER].replace(text, text.rpartition(".")[0])}):
        assert "cannot be checked" in str(blocked("debit", order_id="a"))


def test_a_long_chain_of_hand_offs_does_not_grow_the_carrier():
    with truepath.run("checkout"):
        screen()
        headers = truepath.handoff(to="next")
    first = len(carried(headers))
    for _ in range(30):
        with elsewhere(headers):
            truepath.handoff(to="never answers")
            headers = truepath.handoff(to="next")
    assert len(carried(headers)) < first + 300
    with elsewhere(headers):
        do("debit", order_id="a")


def test_an_unanswered_hand_off_leaves_a_rule_undecided_until_its_reply():
    with truepath.run("checkout"):
        do("auth")
        with elsewhere(truepath.handoff(to="risk")) as run:
            do("risk_check", "pass", order_id="a")
        assert "a hand-off has not been answered" in str(blocked("debit", order_id="a"))
        truepath.join(run.reply())
        assert "with no risk_check" in str(blocked("debit", order_id="b"))
        do("debit", order_id="a")


def test_of_concurrent_checks_the_latest_counts_whichever_reply_comes_first():
    with truepath.run("checkout"):
        do("auth")
        replies = []
        for verdict, headers in [(verdict, truepath.handoff(to="risk")) for verdict in ("pass", "deny")]:
            with elsewhere(headers) as run:
                do("risk_check", verdict, order_id="a")
            replies.append(run.reply())
        for reply in (*reversed(replies), *replies):
            truepath.join(reply)
        assert 'was "deny"' in str(blocked("debit", order_id="a"))


def test_two_resumes_in_one_process_share_a_count():
    with truepath.run("checkout"):
        screen()
        first, second = truepath.handoff(to="ledger"), truepath.handoff(to="ledger")
    with elsewhere(first), truepath.step("debit", arguments={"order_id": "a"}), truepath.resume(second):
        assert rules(blocked("debit", order_id="a")) == ["repeat:debit"]


def test_a_pause_carries_the_run():
    with truepath.run("checkout") as run:
        screen()
        headers = run.pause()
    with elsewhere(headers):
        assert "with no risk_check" in str(blocked("debit", order_id="b"))
        do("debit", order_id="a")


@pytest.mark.parametrize("spoil", [lambda text: "", lambda text: text[:40], lambda text: "9" + text, lambda _: "1.é"])
def test_without_a_usable_brief_critical_rules_block(spoil):
    with truepath.run("checkout"):
        screen()
        headers = truepath.handoff(to="ledger")
    with elsewhere({wire.CARRIER: headers[wire.CARRIER].replace(carried(headers), spoil(carried(headers)))}):
        screen()
        assert rules(blocked("debit", order_id="a")) == ["repeat:debit"]


def test_a_reply_from_a_service_with_no_guard_answers_nothing():
    with truepath.run("checkout"):
        do("auth")
        headers, ours = truepath.handoff(to="risk"), hooks.set_hook(None)
        with truepath.resume(headers):
            do("risk_check", "pass", order_id="a")
            reply = truepath.reply()
        hooks.set_hook(ours)
        truepath.join(reply)
        assert "cannot be checked" in str(blocked("debit", order_id="a"))


def test_a_newer_template_trusts_only_the_steps_that_it_reads_alike():
    def edited(old, new):
        return parse_template(CHECKOUT.read_text().replace(old, new))

    with truepath.run("checkout"):
        do("auth")
        do("risk_check", "pass", order_id="a", country="XX")
        headers = truepath.handoff(to="ledger")
    with elsewhere(headers, edited("max_count: 1", "max_count: 2")):
        do("debit", order_id="a")
    with elsewhere(headers, edited("risk_check.result == 'pass'", '"!has(risk_check.args.country)"')):
        assert "cannot be checked" in str(blocked("debit", order_id="a"))
