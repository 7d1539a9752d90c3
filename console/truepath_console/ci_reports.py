"""Reports for continuous integration: JUnit XML and a Markdown summary. Users' text stays text in both."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from truepath_collector.errors import InputError
from truepath_console.reports.terminal import visible

_NOT_IN_XML = re.compile("[\ud800-\udfff\ufffe\uffff]")
# All that starts markup, a link, a mention or a formula. An underscore inside a word starts nothing.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?=[ -])")


class Case(NamedTuple):
    name: str
    status: Literal["pass", "fail", "inconclusive"]  # JUnit's nearest word for the last is "skipped"
    message: str = ""
    details: Sequence[str] = ()  # lines


def write_junit(path: Path, suite: str, cases: Sequence[Case]) -> None:
    statuses = Counter(case.status for case in cases)
    counts = {"tests": len(cases), "failures": statuses["fail"], "errors": 0, "skipped": statuses["inconclusive"]}
    totals = {name: str(count) for name, count in counts.items()}
    root = ElementTree.Element("testsuites", totals)
    group = ElementTree.SubElement(root, "testsuite", totals, name=_plain(suite))
    for case in cases:
        element = ElementTree.SubElement(group, "testcase", classname=_plain(suite), name=_plain(case.name))
        if case.status != "pass":
            tag = "failure" if case.status == "fail" else "skipped"
            result = ElementTree.SubElement(element, tag, message=_plain(case.message))
            result.text = "\n".join(map(_plain, case.details or [case.message]))
    ElementTree.indent(root)
    _write(path, ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def write_markdown(
    path: Path, title: str, paragraphs: Iterable[str], header: Sequence[str] = (), rows: Iterable[Sequence[str]] = ()
) -> None:
    """A heading, some paragraphs and a table, all given as plain text."""
    blocks = [f"## {_escaped(title)}", *map(_escaped, paragraphs)]
    if table := [" | ".join(map(_escaped, row)) for row in rows]:
        lines = " | ".join(map(_escaped, header)), " | ".join("---" for _ in header), *table
        blocks.append("\n".join(f"| {line} |" for line in lines))
    _write(path, ("\n\n".join(blocks) + "\n").encode())


def _plain(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", visible(text))


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _plain(text).strip())


def _write(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise InputError(path, None, f"cannot write the report: {error.strerror}") from None
