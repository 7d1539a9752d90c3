"""The templates in force, kept in step with their folder."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from truepath_analytics.fidelity import Scorer, Template, load_template, parse_template
from truepath_analytics.runs.assembly import Assembly
from truepath_collector.errors import InputError
from truepath_collector.store.documents import Documents

log = logging.getLogger("truepath")


class Library:
    """`scorers` is replaced whole on each change, so a reader can tell by its identity."""

    def __init__(self, templates: Iterable[Template] = (), *, claims_unnamed: bool = False) -> None:
        self.scorers = {template.name: Scorer(template) for template in templates}
        self.errors: dict[Path, str] = {}  # for the files whose latest edit does not load
        self._claims_unnamed = claims_unnamed
        self._loaded: dict[Path, Template] = {}
        self._stamps: dict[Path, tuple[int, int]] = {}

    @classmethod
    def last_in_force(cls, documents: Documents) -> Self:
        """The templates that a store's server last used."""
        return cls(parse_template(text, key) for key, text in (documents.get("templates", "in force") or {}).items())

    @property
    def templates(self) -> dict[str, Template]:
        return {name: scorer.template for name, scorer in self.scorers.items()}

    def workflow_of(self, assembly: Assembly) -> str:
        if assembly.run.workflow or not assembly.fallback_name:
            return assembly.run.workflow
        for name, template in self.templates.items():
            if self._claims_unnamed or template.claims(assembly.service, assembly.run.agents):
                return name
        return assembly.fallback_name

    def refresh(self, folder: Path, documents: Documents) -> list[InputError]:
        """Loads what has changed. A file that no longer loads keeps its last good version; returns why."""
        stamps = _stamps(folder)
        if stamps == self._stamps:
            return []
        loaded = {path: template for path, template in self._loaded.items() if path in stamps}
        errors: dict[Path, InputError] = {}
        # Files that were already loaded go first, so that a newcomer cannot take over a name.
        for path in sorted(stamps, key=lambda path: (path not in loaded, path)):
            try:
                template = load_template(path)
                if twin := next(
                    (other for other in loaded if other != path and loaded[other].name == template.name), None
                ):
                    raise InputError(path, None, f"{twin} already has the template for {template.name!r}")
                loaded[path] = template
            except InputError as error:
                errors[path] = error
        # Each version is kept, so that an old score can still be explained.
        texts = {f"{each.name}@{each.version}": each.text for each in loaded.values()}
        documents.put({("templates", "in force"): texts} | {("template", key): text for key, text in texts.items()})
        for template in loaded.values():
            if (before := self.templates.get(template.name)) is None or before.version != template.version:
                log.info("Scoring %s with template version %s.", template.name, template.version)
        fresh = [error for path, error in errors.items() if self.errors.get(path) != str(error)]
        self._loaded, self._stamps = loaded, stamps
        self.errors = {path: str(error) for path, error in errors.items()}
        self.scorers = {template.name: Scorer(template) for template in loaded.values()}
        return fresh

    def scorer_of(self, workflow: str, version: str, documents: Documents) -> Scorer | None:
        """The scorer behind a stored score."""
        if (current := self.scorers.get(workflow)) and current.template.version == version:
            return current
        text = documents.get("template", f"{workflow}@{version}") if version else None
        try:
            return Scorer(parse_template(text, f"{workflow}@{version}")) if text else None
        except InputError:
            return None  # It names a Python rule that is no longer loaded.


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    if not folder.exists():
        raise InputError(folder, None, "no such folder of templates")
    paths = [folder] if folder.is_file() else [path for path in folder.glob("[!.]*.y*ml") if path.is_file()]
    return {path: (status.st_mtime_ns, status.st_size) for path in paths for status in [path.stat()]}
