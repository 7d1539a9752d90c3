"""The one table of secrets and the one masker, shared by the decorators and the collector.

Every pattern here takes linear time: a repeat is either bounded, or possessive and consumed by the match.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise

import orjson

from truepath.wire import MASKED

# How the name of a secret field ends, in lower case. "_?" stands for any one separator, or none.
_FIELDS = (
    r"pass(?:words?|wd|phrase|code)(?:_?(?:hash|confirm|confirmation|[12]))?",
    r"pwd",
    r"secrets?(?:_?(?:key|string|value))?",
    r"api_?keys?",
    r"access_?key",
    r"account_?key",
    r"private_?key",
    r"signing_?key",
    r"encryption_?key",
    r"subscription_?key",
    r"token",
    r"authorization",
    r"cookies?",
    r"credentials?",
    r"card_?(?:number|num|no)",
    r"cv[vc]2?",
    r"security_?code",
    r"pin(?:_?code)?",
)
# Names that end like a secret's and are not: cursors, model vocabulary, a payment's authorization, "spin".
_HARMLESS_FIELD = re.compile(
    r"(?:^|_)(?:page|pagination|next|continuation|sync|idempotency|first|last|per|input|output|[be]os|stop)_?token$"
    r"|(?:payment|card|prior|pre)_?authorization$"
    r"|[a-z]pin$"
)

# Secrets known by their shape: a lower-case hint, then the pattern. Group 1, if there is one, stays.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-F]))"
_SHAPES = (
    (r"private key(?: block)?-----", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:[^-]|-(?!----))*+"),
    (r"sk-[\w-]{16}", _START + r"sk-(?=[\w-]{0,200}[0-9A-Z])[\w-]{16,}+"),  # OpenAI, Anthropic and others
    (r"k_(?:live|test)_\w{8}", _START + r"[sr]k_(?:live|test)_\w{8,}+"),  # Stripe
    (r"whsec_\w{16}", _START + r"whsec_\w{16,}+"),
    (r"a[ks]ia[a-z0-9]{16}", _START + r"A[KS]IA[A-Z0-9]{16}\b"),  # AWS
    (r"aiza[\w-]{30}", _START + r"AIza[\w-]{30,}+"),  # Google
    (r"g(?:h[pousr]_|ithub_pat_|lpat-|sk_)[\w-]{20}", _START + r"g(?:h[pousr]_|ithub_pat_|lpat-|sk_)[\w-]{20,}+"),
    (r"hf_[a-z0-9]{30}", _START + r"hf_[A-Za-z0-9]{30,}+"),  # Hugging Face
    (r"xox[abeprs]-[\w-]{10}", _START + r"xox[abeprs]-[\w-]{10,}+"),  # Slack
    (r"eyj[\w-]{10}", r"(?:(?<![\w-])|(?<=\\[nrt]))eyJ[\w-]{10,}+\.[\w-]++\.[\w-]*+"),  # JSON Web Tokens
    (r"bearer [\w.~+/-]{8}", r"((?i:bearer) )(?=[\w.~+/-]{0,200}[0-9]|[\w.~+/-]{20})[\w.~+/-]{8,}+=*+"),
    (r"basic [a-z0-9+/]{12}", r"(Basic )(?=[A-Za-z+/]{1,200}[0-9A-Z=])(?![A-Za-z][a-z]++\b(?!=))[\w+/]{12,}+=*+"),
    (
        r"://[^\s/:]*:[^\s/]+@",
        r"(://(?:\[[\w:.]{1,64}+\]|[^\s/:\[]){0,256}+:)(?!\d++[?#])[^\s/]{1,256}(?=@)",
    ),  # The password in a URL
)

_CARD_HINT = r"[0-9]{4}(?:[0-9]{10}|[ .-][0-9]{4}[ .-][0-9]{4}[ .-][0-9]{4}|[ .-][0-9]{6}[ .-][0-9]{4})"
_CARD = re.compile(
    # Digits that continue a word, an id or a decimal fraction are no card, unless the word says so.
    r"(?=[2-6])(?:(?<!\w)(?<!\w-)(?<!\d\.)|(?<=\\[nrt])|(?<=%[0-9][0-9A-F])|(?<=(?i:card))|(?<=(?i:card)[_-]))"
    r"(?:\d{14,19}|\d{4}([ .-])(?:\d{4}\1\d{4}\1\d{4}(?P<tail>\1\d{3}\b)?|\d{6}\1\d{4,5}))"
    r"(?!\w|-\w{5}|\.\d\d)",
    re.ASCII,
)
_CARD_PREFIX = re.compile(
    r"4\d{15}(?:\d{3})?"  # Visa
    r"|(?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|220[0-4])\d{12}"  # Mastercard, Mir
    r"|3[47]\d{13}"  # American Express
    r"|3(?:0[0-5]|[68]\d)\d{11}(?:\d\d)?"  # Diners Club
    r"|(?:35[2-8]\d|6[025]\d\d|64[4-9]\d|50[123]8|5020|5893|6304|6759|676[1-3])\d{12,15}"  # JCB, Discover and others
)

_VALUE = re.compile(
    r"""(?P<quote>\\{0,7}+["'])(?P<quoted>(?:(?!(?P=quote))(?:\\.|.))*+)"""
    r"|(?P<group>\[[^\]\n]*+\]?|\{[^}\n]*+\}?|\([^)\n]*+\)?)"
    r"|(?:(?i:bearer|basic|digest|token) )?(?:(?![&,;][\w-]{1,40}=)\S)++"
)
_REST_OF_LINE = re.compile(r"[^\r\n]++")
_ELEMENT_TEXT = re.compile(r"[^<]{1,4096}+(?=</)")
# What follows a secret's name when the name is a value itself: [["x-api-key", "…"]], {"name": "token", "value": "…"}.
_PAIR = re.compile(r'\s*+,\s*+"(?:[^"\\]++|\\.)*+"\s*+\]')
_PAIR_START = re.compile(r"(?:\[|\]\s*+,)\s*+\[\s*+$")
_VALUE_KEY = re.compile(r'\s*+,\s*+"[Vv]alue"\s*+:')
_NO_SECRET = frozenset({"", "None", "null", "True", "true", "False", "false", "approved", "declined", "expired"})
_KEY_BEFORE = re.compile(r"[\w.-]*+")
_JSON_TOKEN = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[-\d][-+.\deE]*+|[\[\]{}]|true|false|null')
_WORD_BREAK = re.compile(r"[-. ]|(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
# A user's pattern that means the same to RE2, in raw bytes and in JSON text.
_PORTABLE = re.compile(
    r"(?:\((?:\?:)?(?!\?)|\||(?:[\w :#@=)-]|\\[dw.-]|\[(?:[\w .-]|\\[dw.-])+\])(?:[?*+]|\{\d\d?(?:,\d{0,2})?\})?)+",
    re.ASCII,
)
_ANYTHING = r"[\s\S]"
_MAX_NESTING = 8


class Masker:
    """Replaces secrets and card numbers with a mark. `fields` and `patterns` add to the defaults.

    `hint` is a regular expression, valid in RE2 and `re`, that matches in every text that `mask` would change and in
    every secret field's name, whatever bytes surround them. A pattern too rich to embed makes it match everything.
    """

    def __init__(self, fields: Iterable[str] = (), patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        if isinstance(fields, str) or isinstance(patterns, str):
            raise ValueError("the fields and patterns to mask must be lists, not single strings")
        extra = ["_?".join(map(re.escape, _words(field).strip("_").split("_"))) for field in fields]
        if not all(extra):
            raise ValueError("a field to mask needs a name")
        self._patterns = [_compile(pattern) for pattern in patterns]
        self._default_field = re.compile(f"(?:{'|'.join(_FIELDS)})$")
        self._extra_field = re.compile(f"(?:^|_)(?:{'|'.join(extra)})$") if extra else None
        self._shapes = [(re.compile(hint, re.ASCII), re.compile(shape, re.ASCII)) for hint, shape in _SHAPES]
        self.is_secret_field = lru_cache(maxsize=4096)(self._is_secret_field)

        names = [name.replace("_?", "[-_. ]?") for name in (*_FIELDS, *extra)]
        self._assignment = re.compile(
            rf"""(?:{"|".join(names)})(?:\\{{0,7}}+["'])?+\]?+"""
            r"(?:[ \t]{0,8}+(?:=>|[:=]=?)[ \t]{0,8}+|(?P<tag>>)|(?P<prose> is:? | was | ))"
        )
        # Every branch starts with a literal, which lets `re` skip most of a text.
        hints = [*(name + r"\b" for name in names), *(hint for hint, _ in _SHAPES)]
        hints += [first + _CARD_HINT.replace("{4}", "{3}", 1) for first in "23456"]
        self._suspect = re.compile("|".join(hints)).search
        self._card_hint = re.compile(_CARD_HINT).search
        own = [_hint_for(pattern) for pattern in self._patterns]
        portable = all(name.isascii() for name in extra) and _ANYTHING not in own
        self.hint: str = "|".join([f"(?i:{'|'.join(hints)})", *own]) if portable else _ANYTHING

    def mask(self, text: str) -> str:
        """`text` without its secrets, or the same object if it has none. JSON stays valid."""
        return self._mask(text, 0)

    def secrets_in(self, text: str) -> set[str]:
        """The strings that secret fields hold in JSON text. They have no shape to be known by anywhere else."""
        tokens = pairwise(_JSON_TOKEN.finditer(text)) if _is_json(text) else ()
        named = ((key[1], value[1]) for key, value in tokens if key[2] and value[1])
        return {orjson.loads(value) for key, value in named if self.is_secret_field(orjson.loads(key))} - _NO_SECRET

    def _is_secret_field(self, key: str) -> bool:
        name = _words(key[-200:])
        if self._extra_field and self._extra_field.search(name):
            return True
        return bool(self._default_field.search(name)) and not _HARMLESS_FIELD.search(name)

    def _mask(self, text: str, nesting: int) -> str:
        if not self._patterns and not self._suspect(text.lower()):
            return text
        # Inside a JSON string, digits are text: only a document can be nested.
        if nesting < _MAX_NESTING and (nesting == 0 or text.lstrip()[:1] in '{["') and _is_json(text):
            masked = self._mask_json(text, nesting)
        else:
            masked = self._mask_plain(text)
        return text if masked == text else masked

    def _mask_json(self, text: str, nesting: int) -> str:
        """Rewrites single tokens, so that the rest keeps its spelling, its big numbers and its repeated keys."""
        edits: list[tuple[int, int, str]] = []
        key, depth, start = "", 0, 0  # `key` is set while its value is secret; `depth` counts inside that value.
        for match in _JSON_TOKEN.finditer(text):
            token = match[1] or match[0]
            first = token[0]
            if depth:
                depth += (first in "[{") - (first in "]}")
                if not depth:
                    edits.append((start, match.end(), f'"{MASKED}"'))
            elif key and match[2]:
                continue  # the "value" after a "name"
            elif key:
                # An object under "authorization" is a payment's, not a header.
                if first == "[" or (first == "{" and key.lower() != "authorization"):
                    depth, start = 1, match.start()
                elif first not in "{tfn" and token.strip('"') not in _NO_SECRET:
                    edits.append((*match.span(), f'"{MASKED}"'))
                key = ""
            elif first == '"':
                value = orjson.loads(token)
                if (match[2] or _names_next(text, match)) and self.is_secret_field(value):
                    key = value
                if (masked := self._mask(value, nesting + 1)) is not value:
                    edits.append((*match.span(1), orjson.dumps(masked).decode()))
            elif first.isdigit() and self._mask(token, _MAX_NESTING) is not token:
                edits.append((*match.span(), f'"{MASKED}"'))
        return _apply(text, edits)

    def _mask_plain(self, text: str) -> str:
        lowered = text.lower()
        for hint, shape in self._shapes:
            if hint.search(lowered):
                text = shape.sub(lambda match: (match[1] if match.lastindex else "") + MASKED, text)
        if self._card_hint(text):
            text = _mask_cards(text)
        text = self._mask_assignments(text)
        for pattern in self._patterns:
            pieces = (pattern.sub(lambda match: match[0] and MASKED, piece) for piece in text.split(MASKED))
            text = MASKED.join(pieces)
        return text

    def _mask_assignments(self, text: str) -> str:
        """Masks the value in `password=x`, `'password': 'x'` and "my password is x1"."""
        edits: list[tuple[int, int, str]] = []
        # Searching lowered text is far quicker than ignoring case. Only "İ" would change its length.
        position, lowered = 0, text.replace("İ", "i").lower()
        while match := self._assignment.search(lowered, position):
            position = match.end()
            before = _KEY_BEFORE.match(text[max(0, match.start() - 40) : match.start()][::-1])
            key = text[match.start() - (before.end() if before else 0) : position - len(match["prose"] or "")]
            key = key.rstrip("\\\"'] \t:=>")
            if not self.is_secret_field(key):
                continue
            # Prose is only sampled, so that rejecting one word after another stays linear.
            if match["prose"] and not _looks_secret(text[position : position + 64], key):
                continue
            start, end = _value_at(text, position, key, in_element=bool(match["tag"]))
            position = max(end, position)
            secret = text[start:end]
            if secret not in _NO_SECRET and not _is_masked(secret):
                edits.append((start, end + (secret.endswith(MASKED[:-1])), MASKED))
        return _apply(text, edits)


def _words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).lower()


def _compile(pattern: str | re.Pattern[str]) -> re.Pattern[str]:
    try:
        portable = isinstance(pattern, str) and _PORTABLE.fullmatch(pattern.replace(r"\b", ""))
        return re.compile(pattern, re.ASCII if portable else 0)
    except re.error as error:
        raise ValueError(f"the pattern to mask {pattern!r} is not a regular expression: {error}") from None


def _hint_for(pattern: re.Pattern[str]) -> str:
    source = pattern.pattern.replace(r"\b", "")
    return f"(?:{source})" if pattern.flags == re.ASCII and _PORTABLE.fullmatch(source) else _ANYTHING


def _is_json(text: str) -> bool:
    try:
        orjson.loads(text)
    except orjson.JSONDecodeError:
        return False
    return True


def _names_next(text: str, string: re.Match[str]) -> bool:
    start, end = string.span()
    if _VALUE_KEY.match(text, end):
        return True
    return bool(_PAIR.match(text, end) and _PAIR_START.search(text[max(0, start - 64) : start]))


def _value_at(text: str, start: int, key: str, *, in_element: bool) -> tuple[int, int]:
    value = (_ELEMENT_TEXT if in_element else _VALUE).match(text, start)
    if value is None:
        return start, start
    if in_element or value["group"]:
        return value.span()
    if value["quote"]:
        return value.span("quoted")
    if key.lower().endswith("cookie"):
        value = _REST_OF_LINE.match(text, start) or value
    return start, start + len(value[0].rstrip(".,;)]}\"'"))


def _is_masked(value: str) -> bool:
    return value.removesuffix("]").rpartition(" ")[2] == MASKED[:-1] and len(value) <= len("bearer " + MASKED)


def _looks_secret(following: str, key: str) -> bool:
    """In a sentence, "the password is wrong" and "token 3 of 9" give nothing away; "password hunter2" does."""
    word = following.partition(" ")[0].rstrip(".,;:!?)")
    if key.startswith("--"):  # a command's option
        return word[:1] not in "-"
    if word[:1] in "\"'":
        return len(word) > 2 and word[1].isalnum()
    shortest = 12 if key.lower().endswith(("token", "authorization", "cookie", "cookies")) else 3
    return len(word) >= shortest and any(character.isdigit() for character in word)


def _mask_cards(text: str) -> str:
    edits: list[tuple[int, int, str]] = []
    position = 0
    while match := _CARD.search(text, position):
        start, position = match.start(), match.start() + 1
        # Three more digits are either the end of a long number or a security code.
        for end in (match.end(), match.start("tail")):
            if end > 0 and _is_card(text[start:end].replace(match[1] or " ", "")):
                edits.append((start, match.end(), MASKED))
                position = match.end()
                break
    return _apply(text, edits)


def _is_card(digits: str) -> bool:
    if not _CARD_PREFIX.fullmatch(digits):
        return False
    doubled = sum((0, 2, 4, 6, 8, 1, 3, 5, 7, 9)[int(digit)] for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _apply(text: str, edits: list[tuple[int, int, str]]) -> str:
    pieces: list[str] = []
    position = 0
    for start, end, replacement in edits:
        pieces += (text[position:start], replacement)
        position = end
    return "".join((*pieces, text[position:]))
