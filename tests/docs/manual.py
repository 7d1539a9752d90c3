"""The README and the pages under docs/, and the samples in them."""

import re

from tests.conftest import ROOT

PAGES = {
    str(path.relative_to(ROOT)): path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCE = re.compile(r"^```(\w+)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def samples(page, *languages):
    return [text for language, text in FENCE.findall(PAGES[page]) if language in languages]


def prose(page):
    return FENCE.sub("", PAGES[page])


def code(page):
    """Each span of inline code, and each line that is typed into a shell."""
    typed = [line for text in samples(page, "sh") for line in text.splitlines()]
    typed += [line[2:] for text in samples(page, "console") for line in text.splitlines() if line.startswith("$ ")]
    return [*re.findall(r"`([^`]+)`", prose(page)), *(line.partition(" # ")[0].strip() for line in typed)]
