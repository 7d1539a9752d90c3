"""Where messages go. A destination's URL is a secret, so it is known by its place and its service."""

import hashlib
import logging
import re
from collections.abc import Sequence
from typing import Any, cast
from urllib.parse import parse_qsl, urlencode, urlsplit

from truepath_analytics.alerts.messages import Message
from truepath_collector.errors import UserError


class Destination:
    def __init__(self, url: str, number: int = 1) -> None:
        import apprise  # slow to import, and not needed by a server with no --notify

        # Apprise's own log lines quote URLs and the errors of the libraries beneath it.
        logging.getLogger("apprise").propagate = False
        asset = apprise.AppriseAsset(app_id="Truepath", app_desc="Truepath", app_url="", image_url_mask="")
        try:
            service = apprise.Apprise.instantiate(url, asset) or apprise.Apprise.instantiate(_as_webhook(url), asset)
        except ValueError:
            service = None
        if service is None:
            raise UserError(
                f"--notify URL number {number} is not one that Apprise can use. Examples: https://HOST/PATH, "
                "slack://A/B/C, pagerduty://KEY@APIKEY, mailtos://USER:PASSWORD@HOST?to=ADDRESS."
            )
        self._service = cast(Any, service)
        self._sender = apprise.Apprise(service, asset=asset)
        self.name = f"destination {number} ({service.service_name})"
        self.key = f"{number}-{hashlib.sha256(self._service.url(privacy=True).encode()).hexdigest()[:8]}"
        # PagerDuty resolves by a key for each incident, so incidents cannot share a message.
        self.is_pager = type(service).__name__ == "NotifyPagerDuty"
        if self.is_pager and "action=" not in url:
            self._service.action = "map"
        self._keyed_by_incident = self.is_pager and not self._service.dedup

    def send(self, message: Message) -> str | None:
        """None when it was delivered, else why not."""
        if self._keyed_by_incident:
            self._service.dedup = f"truepath-{message.incidents[0]['id'] if message.incidents else 'test'}"
        if type(self._service).__name__ == "NotifyJSON":
            self._service.payload_extras.update(event=message.event, incidents=list(message.incidents))
        kind = "success" if message.event == "resolved" else "failure"
        with self._sender.notify(message.body, message.title, kind, body_format="text", timeout=20) as result:
            if result:
                return None
            status = re.search(r"error=(\d{3})\b", " ".join(entry.message for entry in result.logs()))
        return f"it answered with status {status[1]}" if status else "it could not be reached, or refused the message"


def destinations(urls: Sequence[str]) -> list[Destination]:
    return [Destination(url, number) for number, url in enumerate(dict.fromkeys(urls), 1)]


def send_test(urls: Sequence[str]) -> list[dict[str, Any]]:
    """Each destination's name, and its problem or None."""
    message = Message("opened", "Truepath test", "This is a test. Alerts about your agents will arrive here.")
    return [{"name": each.name, "problem": each.send(message)} for each in destinations(urls)]


def _as_webhook(url: str) -> str:
    """A web address that no service claims gets JSON."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return url
    # Apprise passes on only the parameters that start with a hyphen.
    query = urlencode([(f"-{name}", value) for name, value in parse_qsl(parts.query, keep_blank_values=True)])
    return parts._replace(scheme=parts.scheme.replace("http", "json"), query=query).geturl()
