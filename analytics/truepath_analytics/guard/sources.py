"""Templates as an application names them: files, folders of files, or loaded ones."""

from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from truepath_analytics.fidelity import Template, load_template
from truepath_collector.errors import InputError

Source = str | PathLike[str] | Template


def load_templates(*sources: Source) -> list[Template]:
    found: dict[str, Template] = {}
    for place, template in (each for source in sources for each in _load(source)):
        if found.setdefault(template.name, template).version != template.version:
            raise InputError(place, None, f"there is already another template for {template.name!r}")
    return list(found.values())


def _load(source: Source) -> Iterator[tuple[str | Path, Template]]:
    if isinstance(source, Template):
        yield source.name, source
    elif paths := sorted(Path(source).glob("[!.]*.y*ml")) if Path(source).is_dir() else [Path(source)]:
        yield from ((path, load_template(path)) for path in paths)
    else:
        raise InputError(source, None, "this folder holds no template (*.yaml)")
