"""What the manual names must exist: pages, files, commands, options, variables and API paths."""

import inspect
import re
from functools import cache
from importlib.util import find_spec
from itertools import takewhile

import pytest

import truepath
from tests.conftest import ROOT
from tests.docs.manual import PAGES, code, prose
from tests.support import cli
from truepath_analytics.judge.settings import JudgeSettings

OPTION = r"(?<![\w-])--?[a-z][a-z-]*"
# Prometheus's, and one that the page on masking gives as an example of a secret.
OTHERS_OPTIONS = {"--web", "--password"}

every_page = pytest.mark.parametrize("page", PAGES)


def links(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    return [target for target in re.findall(r"\]\(([^)]+)\)", text) if "://" not in target]


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@cache
def helps():
    """The help of every command and group, by its words."""

    def walk(*words):
        text = cli(*words, "--help", env={"COLUMNS": "400", "NO_COLOR": "1"}).stdout
        yield words, text
        if "COMMAND [ARGS]" in text:
            for name in re.findall(r"^│ ([a-z][a-z-]+) ", text, re.MULTILINE):
                yield from walk(*words, name)

    return dict(walk())


@every_page
def test_links_and_anchors_resolve(page):
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = ((ROOT / page).parent / file).resolve() if file else ROOT / page
        assert target.exists(), link
        assert not anchor or anchor in anchors(str(target.relative_to(ROOT))), link


def test_the_readme_leads_to_every_page_and_the_manual_names_every_command():
    assert PAGES.keys() - {"README.md", *links("README.md")} == set()
    text = "\n".join(PAGES.values())
    assert [words for words in helps() if f"truepath {' '.join(words)}" not in text] == []


@every_page
def test_commands_exist_and_take_their_options(page):
    for line in code(page):
        if (found := re.fullmatch(r"(?:\w+=\S+ )*truepath (.*)", line, re.DOTALL)) and found[1] != "--version":
            names = tuple(takewhile(re.compile("[a-z][a-z-]*").fullmatch, found[1].split()))
            command = names[:2] if "COMMAND [ARGS]" in helps().get(names[:1], "") else names[:1]
            assert command in helps(), line
            assert set(re.findall(OPTION, found[1])) <= set(re.findall(OPTION, helps()[command])), line


@every_page
def test_options_named_alone_exist(page):
    known = {*re.findall(OPTION, " ".join(helps().values())), *OTHERS_OPTIONS}
    named = {option for line in code(page) if line.startswith("--") for option in re.findall(OPTION, line)}
    assert {option for option in named - known if not option.endswith("-")} == set()


def test_variables_are_read():
    def sources(*folders):
        return " ".join(path.read_text() for folder in folders for path in (ROOT / folder).rglob("*.py"))

    product = sources("instrumentation", "collector_processor", "analytics", "console")
    known = set(re.findall(r"TRUEPATH_\w+", " ".join([product, *helps().values()])))
    known |= set(re.findall(r"TRUEPATH_TEST_\w+", sources("tests")))
    for prefix, reader in (("TRUEPATH_", truepath.configure), ("TRUEPATH_JUDGE_", JudgeSettings)):
        known |= {prefix + name.upper() for name in inspect.signature(reader).parameters}
    assert set(re.findall(r"TRUEPATH_\w*[A-Z]\b", " ".join(PAGES.values()))) - known == set()


@every_page
def test_files_and_modules_exist(page):
    for line in code(page):
        if re.fullmatch(r"(tests|examples|benchmarks|\.github|\.ci)/[\w./-]*", line) and "/." not in line:
            assert (ROOT / line).exists(), line
        if module := re.match(r"python -m ([\w.]+)", line):
            assert find_spec(module[1]), line
        if target := re.search(r"\bmake ([a-z-]+)", line):
            assert f"\n{target[1]}:" in (ROOT / "Makefile").read_text(), line


def test_api_calls_exist_with_their_methods_and_parameters(server):
    def shape(path):
        return re.sub(r"\{\w+\}", "{}", path)

    routes = {shape(path): methods for path, methods in server.get("/api/openapi.json")["paths"].items()}
    calls = re.findall(r"(?:(GET|POST) |`|:4318)(/api/[\w./{}-]*\w\}?)(\?[\w=&.]+)?[`' ]", " ".join(PAGES.values()))
    assert len(calls) > 30
    for method, path, query in calls:
        if path not in ("/api/openapi.json", "/api/v1/write"):  # The second is Prometheus's.
            assert shape(path) in routes and (not method or method.lower() in routes[shape(path)]), (method, path)
        if query:
            parameters = {each["name"] for each in routes[shape(path)]["get"]["parameters"]}
            assert set(re.findall(r"(\w+)=", query)) <= parameters, path + query
