"""One request to an OpenAI-compatible endpoint, and its answer as a judgement."""

import time
from typing import Any, NamedTuple

import httpx
import orjson

from truepath_analytics.fidelity import Judgement
from truepath_analytics.judge.prompt import Chat
from truepath_analytics.judge.settings import JudgeSettings

_MAX_ANSWER_BYTES = 1 << 20
_MAX_REASON = 600
_MAX_PAUSE = 600.0
_ANSWER = {
    "type": "object",
    # The reason comes first, so that the rating can follow from it.
    "properties": {"reason": {"type": "string"}, "rating": {"type": "integer", "enum": [1, 2, 3, 4, 5]}},
    "required": ["reason", "rating"],
    "additionalProperties": False,
}
_OPTIONS = {
    "temperature": 0,
    "max_tokens": 400,
    "response_format": {"type": "json_schema", "json_schema": {"name": "rating", "strict": True, "schema": _ANSWER}},
}


class TryAgain(NamedTuple):
    """A failure that may pass."""

    reason: str
    after: float | None = None  # seconds, if the endpoint said


class Evaluator:
    def __init__(self, settings: JudgeSettings) -> None:
        self._settings = settings
        self._options: dict[str, Any] = _OPTIONS
        url = httpx.URL(settings.url)
        self._url = url.copy_with(path=url.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
        key = settings.api_key.get_secret_value()
        self._http = httpx.Client(headers={"authorization": f"Bearer {key}"} if key else {}, timeout=settings.timeout)

    def ask(self, chat: Chat) -> Judgement | TryAgain:
        """Never quotes the endpoint's errors, which can hold the key, since reasons are stored and shown."""
        try:
            response, body = self._post(chat)
        except httpx.TimeoutException:
            return TryAgain(f"it did not answer within {self._settings.timeout:g} s")
        except (httpx.HTTPError, UnicodeError) as error:
            return TryAgain(f"it could not be reached ({type(error).__name__})")
        status = response.status_code
        if status in (408, 429) or status >= 500:
            wait = response.headers.get("retry-after", "")
            return TryAgain(f"it answered HTTP {status}", min(float(wait), _MAX_PAUSE) if wait.isdecimal() else None)
        if status in (400, 422) and (refused := [name for name in self._options if name.encode() in body]):
            # Endpoints differ in which options they take, and name the one that they do not.
            self._options = {name: value for name, value in self._options.items() if name not in refused}
            return TryAgain(f"it refused the option {refused[0]}", 0)
        if status != 200:
            return self.failure(f"it answered HTTP {status}")
        return self._read(body)

    def failure(self, reason: str) -> Judgement:
        return Judgement(None, reason, self._settings.model)

    def _post(self, chat: Chat) -> tuple[httpx.Response, bytes]:
        deadline, body = time.monotonic() + self._settings.timeout, b""
        request = {"model": self._settings.model, "messages": chat, **self._options}
        with self._http.stream("POST", self._url, json=request) as response:
            for chunk in response.iter_bytes():
                if len(body := body + chunk) > _MAX_ANSWER_BYTES:
                    break
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("the answer trickled")
        return response, body

    def _read(self, body: bytes) -> Judgement:
        try:
            text = orjson.loads(body)["choices"][0]["message"]["content"].rpartition("</think>")[2]
            answer = orjson.loads(text[text.index("{") : text.rindex("}") + 1])
            rating, reason = answer["rating"], answer["reason"]
        except (ValueError, LookupError, TypeError, AttributeError):
            return self.failure("its answer could not be read")
        if isinstance(rating, bool) or rating not in (1, 2, 3, 4, 5) or not isinstance(reason, str):
            return self.failure("its answer had no rating from 1 to 5 with a reason")
        return Judgement(int(rating), " ".join(reason.split())[:_MAX_REASON], self._settings.model)
