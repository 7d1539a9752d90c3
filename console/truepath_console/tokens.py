"""Tokens. Their file holds only hashes, a line for each: `SCOPE NAME SHA256`."""

import hashlib
import hmac
import logging
import os
import re
import secrets
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from truepath_collector.errors import InputError, UserError

NAME = re.compile(r"[\w.@-]{1,64}")
SESSION_SECONDS = 12 * 3600
_REREAD_SECONDS = 1

log = logging.getLogger("truepath")


class Scope(StrEnum):
    SEND = "send"
    READ = "read"
    ADMIN = "admin"

    def allows(self, needed: "Scope") -> bool:
        return self in (needed, Scope.ADMIN)


@dataclass(frozen=True, slots=True)
class Token:
    scope: Scope
    name: str
    digest: str = field(repr=False)

    def session(self, until: int) -> str:
        """A cookie that any process with the same file can check, and that does not give the token away."""
        return f"{until}.{hmac.new(self.digest.encode(), str(until).encode(), 'sha256').hexdigest()}"


def new_token(scope: Scope, name: str) -> tuple[Token, str]:
    """What to keep, and the secret. With 256 random bits, a fast hash is enough."""
    secret = f"tp_{scope}_{secrets.token_hex(32)}"
    return Token(scope, name, _digest(secret)), secret


def read_tokens(path: Path) -> list[Token]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(path, None, error.strerror or "cannot be read") from None
    except UnicodeError:
        raise InputError(path, None, "is not UTF-8 text") from None
    tokens = []
    for number, line in enumerate(lines, start=1):
        match line.partition("#")[0].split():
            case []:
                pass
            case [scope, name, digest] if scope in list(Scope) and re.fullmatch(r"[0-9a-fA-F]{64}", digest):
                tokens.append(Token(Scope(scope), name, digest.lower()))
            case _:
                raise InputError(path, number, "expected send, read or admin, then a name, then a SHA-256 hash")
    return tokens


def write_tokens(path: Path, tokens: Iterable[Token]) -> None:
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        partial.touch(0o600, exist_ok=False)
        partial.write_text("".join(f"{each.scope} {each.name} {each.digest}\n" for each in tokens), "utf-8")
        if path.exists():
            # An administrator's edit must leave the file readable by the account that the server runs as.
            partial.chmod((before := path.stat()).st_mode)
            with suppress(PermissionError):
                os.chown(partial, before.st_uid, before.st_gid)
        partial.replace(path)
    except OSError as error:
        raise InputError(path, None, error.strerror or "cannot be written") from None
    finally:
        with suppress(OSError):
            partial.unlink()


class Keyring:
    """The tokens in force, kept in step with their file. Once it has existed, losing it locks everyone out."""

    def __init__(self, path: Path, *, must_exist: bool = False) -> None:
        self.path = path
        self._required = must_exist or path.exists()
        self._tokens = {each.digest: each for each in read_tokens(path)} if self._required else {}
        self._read_at, self._problem = time.monotonic(), ""

    def __len__(self) -> int:
        return len(self._tokens)

    @property
    def required(self) -> bool:
        self._refresh()
        return self._required

    def find(self, secret: str) -> Token | None:
        self._refresh()
        return self._tokens.get(_digest(secret)) if secret.strip() else None

    def find_bearer(self, header: str) -> Token | None:
        scheme, _, secret = header.strip().partition(" ")
        return self.find(secret) if scheme.lower() == "bearer" else None

    def find_session(self, cookie: str) -> Token | None:
        self._refresh()
        if not (match := re.fullmatch(r"(\d{1,12})\.\w+", cookie, re.ASCII)) or int(match[1]) < time.time():
            return None
        viewers = (each for each in self._tokens.values() if each.scope.allows(Scope.READ))
        return next((each for each in viewers if hmac.compare_digest(each.session(int(match[1])), cookie)), None)

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at < _REREAD_SECONDS:
            return
        self._read_at = time.monotonic()
        self._required = self._required or self.path.exists()
        try:
            self._tokens = {each.digest: each for each in read_tokens(self.path)} if self._required else {}
            self._problem = ""
        except UserError as error:
            if str(error) != self._problem:
                log.error("%s. No token is accepted until that is put right.", error)
            self._tokens, self._problem = {}, str(error)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.strip().encode(errors="replace")).hexdigest()
