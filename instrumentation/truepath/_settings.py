"""Settings: an argument, else its TRUEPATH_* variable, else the default."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote, urlsplit

_HEADER_NAME = re.compile(r"[\w.-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[ -~]*")
_SERVERLESS = ("AWS_LAMBDA_FUNCTION_NAME", "FUNCTION_TARGET", "FUNCTIONS_WORKER_RUNTIME")


@dataclass(frozen=True, kw_only=True)
class Settings:
    endpoint: str = "http://localhost:4318"
    protocol: str = "http"
    token: str = field(default="", repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: str = ""
    service_name: str = ""
    version: str = ""
    enabled: bool = True
    sample_rate: float = 1.0
    capture: bool = True
    max_value_bytes: int = 64 * 1024
    max_depth: int = 32
    mask_fields: tuple[str, ...] = ()
    mask_patterns: tuple[str | re.Pattern[str], ...] = ()
    spool_dir: str = ""
    spool_bytes: int = 256 * 1024 * 1024
    flush_each_run: bool = False
    flush_on_sigterm: bool = True
    other_spans: bool = True
    follow_tasks: bool = True

    def __post_init__(self) -> None:
        try:
            url = urlsplit(self.endpoint)
            usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and " " not in self.endpoint
        except ValueError:
            usable = False
        _require("@" not in self.endpoint, "endpoint must not hold a password: use token or headers")
        _require(usable, f"endpoint must be a URL such as http://localhost:4318, not {self.endpoint!r}")
        _require(self.protocol in ("http", "grpc"), f"protocol must be 'http' or 'grpc', not {self.protocol!r}")
        _require(0 <= self.sample_rate <= 1, f"sample_rate must be from 0 to 1, not {self.sample_rate}")
        _require(self.max_value_bytes >= 256, f"max_value_bytes must be at least 256, not {self.max_value_bytes}")
        _require(1 <= self.max_depth <= 200, f"max_depth must be from 1 to 200, not {self.max_depth}")
        _require(self.spool_bytes >= 65536, f"spool_bytes must be at least 65536, not {self.spool_bytes}")
        for name, value in self.request_headers.items():
            valid = _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)
            _require(valid, "token and headers must be printable ASCII, and a header's name one word")

    @property
    def request_headers(self) -> dict[str, str]:
        headers = {name.lower(): value for name, value in self.headers.items()}
        return headers | ({"authorization": f"Bearer {self.token.strip()}"} if self.token else {})


def load(given: Mapping[str, Any]) -> Settings:
    """Settings from the arguments that are not None, and from the environment."""
    values: dict[str, Any] = {"flush_each_run": any(name in os.environ for name in _SERVERLESS)}
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        given = {**given, "enabled": False}
    if _choose(given, "use_otel_env", _boolean):
        # The vendor's headers go to the vendor's endpoint and nowhere else.
        values |= {} if _choose(given, "endpoint", str) else _otel_destination()
    for name, parse in _PARSERS.items():
        if (value := _choose(given, name, parse)) is not None:
            values[name] = value
    for name in ("mask_fields", "mask_patterns"):
        _require(not isinstance(values.get(name), str), f"{name} must be a list, not one string")
        values[name] = tuple(values.get(name, ()))
    for name in ("spool_dir", "ca_file"):
        values[name] = os.fspath(values.get(name, ""))
    if values.get("protocol") == "grpc":
        values.setdefault("endpoint", "http://localhost:4317")
    return Settings(**values)


def _choose(given: Mapping[str, Any], name: str, parse: Callable[[str], Any]) -> Any:
    variable = f"TRUEPATH_{name.upper()}"
    if given.get(name) is not None or not (text := os.environ.get(variable, "").strip()):
        return given.get(name)
    try:
        return parse(text)
    except ValueError as error:
        raise ValueError(f"{variable} cannot be read: {error}") from None


def _otel_destination() -> dict[str, Any]:
    def variable(name: str) -> str:
        return os.environ.get(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")

    found = {
        "endpoint": variable("ENDPOINT"),
        "protocol": "grpc" if variable("PROTOCOL") == "grpc" else "http",
        "headers": _pairs(variable("HEADERS")),
        "ca_file": variable("CERTIFICATE"),
    }
    return {name: value for name, value in found.items() if value}


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


def _boolean(text: str) -> bool:
    yes, no = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    _require(text.lower() in yes + no, f"expected true or false, not {text!r}")
    return text.lower() in yes


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _pairs(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in _items(text)]
    _require(all(equals for _, equals, _ in pairs), "expected headers as name=value,name=value")
    return {name.strip(): unquote(value.strip()) for name, _, value in pairs}


_PARSERS: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("endpoint", "protocol", "token", "ca_file", "service_name", "version", "spool_dir"), str),
    **dict.fromkeys(("enabled", "capture", "other_spans", "follow_tasks"), _boolean),
    **dict.fromkeys(("flush_each_run", "flush_on_sigterm"), _boolean),
    **dict.fromkeys(("max_value_bytes", "max_depth", "spool_bytes"), int),
    "sample_rate": float,
    "headers": _pairs,
    "mask_fields": _items,
    "mask_patterns": str.splitlines,
}
