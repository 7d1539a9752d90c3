"""Each service is reached through Apprise's real plugin, at a receiver on loopback."""

import email
import email.policy
import json
import logging
import socketserver
import threading

import pytest
from apprise.plugins import pagerduty, slack

from tests.alerts.building import Feed, Webhook, clean, every
from tests.support import cli
from truepath_analytics.alerts.destinations import Destination, destinations
from truepath_analytics.alerts.messages import compose
from truepath_analytics.alerts.records import NOTICE, NOTICES, IncidentBook, Notice
from truepath_analytics.jobs.notifying import NotifyJob
from truepath_collector.store.documents import Documents

NASTY = "<!channel> @everyone <@U1> [pay](http://x.test)\r\nBcc: a\u202e<b>"


def incident_of(workflow="pay", agent="risk", version="1.1"):
    broken = (("missing:risk_check", agent, 0.7),)
    return Feed(workflow).send(clean(100)).send(every(1, 20, broken, version=version, id=f"{version}/1")).incident


class Outbox:
    def __init__(self, store, *urls):
        self.documents, self.urls, self.now, self.count = Documents(store), urls, 1000.0, 0
        self.restart()

    def restart(self):
        self.job = NotifyJob(self.documents, destinations(self.urls), "http://console", clock=lambda: self.now)

    def add(self, *news):
        notices = [NOTICES.dump_python(Notice(event, incident, self.now), mode="json") for event, incident in news]
        self.documents.put({(NOTICE, f"{self.count + place:06}"): body for place, body in enumerate(notices)})
        self.count += len(news)
        self.job.wake()

    def run(self, *waits):
        for seconds in waits:
            self.now += seconds
            self.job()

    @property
    def waiting(self):
        return len(IncidentBook(self.documents).notices())


def test_a_storm_is_one_message(store):
    incidents = [incident_of(f"flow-{number}") for number in range(30)]
    with Webhook() as hook:
        outbox = Outbox(store, hook.url)
        outbox.add(*(("opened", incident) for incident in incidents[:3]))
        outbox.run(0.5)
        outbox.add(*(("opened", incident) for incident in incidents[3:]))
        outbox.run(1, 60)
    (message,) = hook.messages
    assert (message["title"], len(message["incidents"]), outbox.waiting) == ("30 incidents", 30, 0)
    assert "flow-0: agent risk skips risk_check" in message["message"]
    assert "And 20 more" in message["message"]


def test_a_failing_destination_is_retried_across_a_restart_and_holds_no_other_up(store, caplog):
    incident = incident_of()
    with Webhook() as good, Webhook(503) as bad, caplog.at_level(logging.DEBUG):
        outbox = Outbox(store, f"{bad.url}/s3cret?token=s3cret", good.url)
        outbox.add(("opened", incident), ("resolved", incident))
        outbox.run(2, 0.1, 0.1, 2, 5)
        assert (bad.refused, len(good.messages), outbox.waiting) == (3, 2, 2)
        assert "s3cret" not in json.dumps(outbox.documents.all(NOTICE))
        bad.status = 200
        outbox.restart()
        outbox.run(1, 1, 60)
    assert (
        [each["event"] for each in bad.messages] == [each["event"] for each in good.messages] == ["opened", "resolved"]
    )
    assert (bad.requests[0][0], outbox.waiting) == ("/s3cret?token=s3cret", 0)
    ours = [record.getMessage() for record in caplog.records if record.name == "truepath"]
    assert ours == ["Could not notify destination 1 (JSON): it answered with status 503. Retrying until it works."]


def test_slack_gets_text_that_mentions_nobody(monkeypatch):
    with Webhook() as hook:
        monkeypatch.setattr(slack.NotifySlack, "webhook_url", hook.url)
        message = compose("opened", [incident_of(NASTY, NASTY, NASTY)], "http://console")
        assert Destination("slack://T1/B2/C3").send(message) is None
    sent = json.dumps(hook.messages, ensure_ascii=False)
    assert "skips risk_check" in sent
    assert not [mark for mark in ("<", "@", "](", "\\r", "\u202e") if mark in sent]


def test_pagerduty_resolves_the_incident_that_it_raised(store, monkeypatch):
    first, second = incident_of("a"), incident_of("b")
    with Webhook() as hook:
        monkeypatch.setattr(pagerduty, "PAGERDUTY_API_LOOKUP", dict.fromkeys(pagerduty.PAGERDUTY_API_LOOKUP, hook.url))
        outbox = Outbox(store, "pagerduty://key@apikey")
        outbox.add(("opened", first), ("opened", second), ("resolved", first))
        outbox.run(2)
    assert [(each["event_action"], each["dedup_key"]) for each in hook.messages] == [
        ("trigger", f"truepath-{first.id}"),
        ("trigger", f"truepath-{second.id}"),
        ("resolve", f"truepath-{first.id}"),
    ]


def test_e_mail_keeps_a_name_out_of_its_headers_and_markup():
    letters = []

    class Smtp(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 ready\r\n")
            while (line := self.rfile.readline().upper()) and not line.startswith(b"QUIT"):
                if line.startswith(b"DATA"):
                    self.wfile.write(b"354 go on\r\n")
                    letters.append(b"".join(iter(self.rfile.readline, b".\r\n")))
                self.wfile.write(b"250 ok\r\n")
            self.wfile.write(b"221 bye\r\n")

    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        url = f"mailto://127.0.0.1:{server.server_address[1]}?from=truepath@example.com&to=ops@example.com"
        assert Destination(url).send(compose("opened", [incident_of(agent=NASTY)], "http://console")) is None
    letter = email.message_from_bytes(letters[0], policy=email.policy.default)
    assert "skips risk_check in release 1.1" in letter["subject"]
    assert letter["bcc"] is None
    assert "<b>" not in letter.get_body().get_content()


def test_the_test_command_reports_each_destination_and_no_url():
    with Webhook() as good, Webhook(403) as bad:
        done = cli("alerts", "test", "--notify", good.url, "--notify", f"{bad.url}/s3cret", status=1)
    assert good.messages[0]["title"] == "Truepath test"
    assert done.stdout.splitlines() == [
        "Sent to destination 1 (JSON).",
        "Could not notify destination 2 (JSON): it answered with status 403.",
    ]
    assert "s3cret" not in done.stderr


@pytest.mark.parametrize("url", ["nonsense://s3cret", "slack://s3cret", "http://[s3cret"])
def test_an_unusable_url_is_refused_without_being_shown(url):
    with pytest.raises(Exception, match="URL number 1 is not one that Apprise can use") as refusal:
        destinations([url])
    assert "s3cret" not in str(refusal.value)
