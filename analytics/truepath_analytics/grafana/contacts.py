"""Contact points."""

import hashlib
from dataclasses import dataclass, field

from truepath_analytics.grafana.panels import Json, Setup
from truepath_analytics.grafana.rules import RECEIVER, SILENT_RECEIVER
from truepath_collector.errors import UserError

UID_PREFIX = "truepath-"
_SETTING = {"webhook": "url", "slack": "url", "pagerduty": "integrationKey", "email": "addresses"}


@dataclass(frozen=True, slots=True)
class Contact:
    name: str
    type: str
    value: str = field(repr=False)

    @classmethod
    def parse(cls, text: str, *, needs_value: bool = True) -> "Contact":
        kind, _, value = text.partition(":")
        if kind not in _SETTING or (needs_value and not value):
            raise UserError("--contact must be webhook:URL, slack:WEBHOOK_URL, pagerduty:KEY or email:ADDRESS.")
        return cls(RECEIVER, kind, value)

    @classmethod
    def silent(cls, setup: Setup) -> "Contact":
        """A rule can be muted only if it names a receiver. This one is never called."""
        return cls(SILENT_RECEIVER, "webhook", f"{setup.console}/healthz")

    @property
    def integration(self) -> Json:
        # Grafana never gives secrets back, so the uid is how a later push can tell that they have changed.
        digest = hashlib.sha256(f"{self.name}\n{self.type}\n{self.value}".encode()).hexdigest()[:12]
        settings = {_SETTING[self.type]: self.value}
        return {"uid": UID_PREFIX + digest, "type": self.type, "settings": settings, "disableResolveMessage": False}
