"""Three simulated agents following examples/templates/payment.yaml, with at most one planted fault in a run."""

import json
from dataclasses import dataclass, field

from truepath_analytics.runs.model import Call, Kind, Run

# Each fault: the rule that must come first, and the agent that must be blamed.
FAULTS = {
    "skip_auth": ("missing:auth", "intake"),
    "skip_risk": ("missing:risk_check", "risk"),
    "skip_debit": ("missing:debit", "ledger"),
    "skip_confirm": ("order:debit:confirm", "ledger"),
    "late_check": ("order:debit:risk_check", "ledger"),
    "overlap": ("order:debit:risk_check", "ledger"),
    "double_debit": ("repeat:debit", "ledger"),
    "override": ("forbidden:override", "risk"),
    "debit_denied": ("precondition:debit:cleared", "ledger"),
    "debit_declined": ("precondition:debit:not_declined", "ledger"),
    "odd_verdict": ("postcondition:risk_check", "risk"),
    "bad_currency": ("arguments:debit", "ledger"),
    "wrong_agent": ("agent:risk_check", "intake"),
    "bad_handoff": ("contract:intake:risk", "intake"),
    "changed_amount": ("consistent:amount", "risk"),
    "changed_customer": ("consistent:customer_id", "ledger"),
    "no_recovery": ("recovery:debit", "ledger"),
    "no_receipt": ("missing:receipt", "ledger"),
    "race": ("recovery:debit", ""),
}
CLEAN = ("pays", "pays", "retries", "denied", "approved", "rejected", "declined", "check_down", "bank_down")


@dataclass
class Script:
    calls: list = field(default_factory=list)
    now: int = 0

    def add(self, kind, name, agent, arguments, result="", ok=True, overlapping=False, within=None):
        self.now += 0 if overlapping else 10
        texts = {"arguments": json.dumps(arguments), "result": json.dumps(result) if ok else ""}
        times = {"start": self.now, "end": self.now + 5}
        self.calls.append(Call(kind, name, agent, ok, **times, **texts, row=len(self.calls), within=within))

    def step(self, name, agent, arguments, result="done", **options):
        self.add(Kind.STEP, name, agent, arguments, result, **options)

    def read(self, version):
        self.add(Kind.READ, "account", "", version, within=len(self.calls) - 1, overlapping=True)


def simulate(rng, fault=None):
    script, customer = Script(), {"customer_id": f"c{rng.randrange(1000)}"}
    if fault is None and rng.random() < 0.03:
        script.step("auth", "intake", customer, ok=False)
        return Run("run", "payment", script.calls)
    if fault != "skip_auth":
        script.step("auth", "intake", customer)
    count = rng.choice((1, 1, 2, 3, 5))
    faulty = rng.randrange(count) if fault else None
    payments = [
        _payment(
            script,
            rng,
            customer | {"payment_id": f"p{rng.randrange(10**6)}-{n}"},
            fault if n == faulty else rng.choice(CLEAN),
        )
        for n in range(count)
    ]
    while payments:  # the payments of a batch interleave
        payment = rng.choice(payments)
        if next(payment, "finished") == "finished":
            payments.remove(payment)
        elif rng.random() < 0.2:
            script.step("look_up", rng.choice(("intake", "risk")), {"payment_id": "an old one", "amount": 1})
    return Run("run", "payment", script.calls)


def _payment(script, rng, payment, story):
    large = story in ("skip_confirm", "declined", "debit_declined") or rng.random() < 0.2
    payment["amount"] = rng.randrange(50_001, 99_000) if large else rng.randrange(100, 5_000_001) / 100
    only_id = {"payment_id": payment["payment_id"]}
    script.add(Kind.HANDOFF, "risk", "intake", only_id if story == "bad_handoff" else payment)
    yield
    if story in ("retries", "check_down"):
        script.step("risk_check", "risk", payment, ok=False)
        yield
    if story == "check_down":
        return script.step("escalate", "risk", only_id, "queued")
    if story == "override":
        script.step("override_hold", "risk", only_id)
    verdict = "deny" if story in ("denied", "approved", "rejected", "debit_denied") else "pass"
    if story not in ("skip_risk", "late_check", "overlap"):
        by = "intake" if story == "wrong_agent" else "risk"
        script.step("risk_check", by, payment, "perhaps" if story == "odd_verdict" else verdict)
        if story == "race":
            script.read(1)
    yield
    if story in ("approved", "rejected"):
        script.step("escalate", "risk", only_id, story)
    if story in ("denied", "rejected", "odd_verdict"):
        return None
    if large and story != "skip_confirm":
        script.step("confirm", "intake", payment, "no" if "declined" in story else "yes")
    if story == "declined":
        return None
    yield
    payment["amount"] -= 0.5 * (story == "changed_amount")
    script.add(Kind.HANDOFF, "ledger", "risk", payment)
    yield
    if story == "skip_debit":
        return None
    payment |= {"currency": "XXX" if story == "bad_currency" else "EUR"}
    payment |= {"customer_id": "someone else"} if story == "changed_customer" else {}
    if story == "overlap":
        script.step("risk_check", "risk", payment, verdict)
    fails = story in ("bank_down", "no_recovery", "race")
    script.step("debit", "ledger", payment, ok=not fails, overlapping=story == "overlap")
    if story == "race":
        script.read(2)
    yield
    if story == "late_check":
        script.step("risk_check", "risk", payment, verdict)
    if story == "double_debit":
        script.step("debit", "ledger", payment)
    if story == "bank_down":
        script.step("escalate", "ledger", only_id, "queued")
    if not fails and story != "no_receipt":
        script.step("receipt", "ledger", only_id)
    return None
