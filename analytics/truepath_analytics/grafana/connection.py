"""grafana-client, with its gaps closed: every failure is a UserError that holds no secret."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

import niquests
from grafana_client.api import GrafanaApi
from grafana_client.client import GrafanaException

from truepath_collector.errors import UserError

TIMEOUT = 30.0


class Connection:
    def __init__(self, url: str, token: str | None = None, secrets: Sequence[str] = ()) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise UserError("Grafana's URL must start with http:// or https://, such as http://localhost:3000.")
        token = token and token.strip()
        if token and not (token.isascii() and token.isprintable()):
            raise UserError("The Grafana token holds characters that no token has.")
        password = unquote(parts.password or "")
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self._secrets = [secret for secret in (token, password, *secrets) if secret]
        # from_url would lose a path with no slash after it, and leave a password percent-encoded.
        credential = token or ((unquote(parts.username), password) if parts.username else None)
        self._client = GrafanaApi(credential, timeout=TIMEOUT).client
        self._client.url = self.url

    def get(self, path: str) -> Any:
        """None when there is no such thing."""
        return self.send("GET", path)

    def send(self, method: str, path: str, body: Any = None) -> Any:
        try:
            answer = getattr(self._client, method)(path, json=body, accept_empty_json=True)
        except GrafanaException as error:
            if error.status_code == 404 and method == "GET":
                return None
            raise UserError(self._refusal(error, f"{method} {path}")) from None
        except niquests.exceptions.JSONDecodeError:
            answer = "not JSON"
        except niquests.exceptions.RequestException as error:
            raise UserError(f"Cannot reach Grafana at {self.url} ({type(error).__name__}).") from None
        if isinstance(answer, str) and (answer or method == "GET"):
            raise UserError(
                f"{self.url} answered {method} {path} with a web page, not JSON. It may be a login page in front of "
                "Grafana: use an address that takes API tokens."
            )
        return answer

    def _refusal(self, error: GrafanaException, request: str) -> str:
        if error.status_code == 0:
            return f"Grafana at {self.url} did not answer {request} within {TIMEOUT:.0f} s."
        if error.status_code == 401:
            return f"Grafana at {self.url} refused the credentials. Set GRAFANA_TOKEN to a service account's token."
        said = str(error.response.get("message", "")) if isinstance(error.response, dict) else ""
        for secret in self._secrets:
            said = said.replace(secret, "…")
        advice = " The token needs the Editor role." if error.status_code == 403 else ""
        return f"Grafana refused {request} with status {error.status_code}: {said[:300] or 'no reason given'}.{advice}"
