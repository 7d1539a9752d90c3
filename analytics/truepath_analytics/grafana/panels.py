"""Grafana's panel JSON."""

import re
from dataclasses import dataclass
from typing import Any

from truepath_collector.errors import UserError

Json = dict[str, Any]

PROMETHEUS, CLICKHOUSE = "prometheus", "grafana-clickhouse-datasource"


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What differs from one Grafana to another."""

    prometheus: str  # the data source's uid
    clickhouse: str | None = None
    database: str = "truepath"
    console: str = "http://localhost:4318"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", self.database):
            raise UserError("--database must be a plain name: letters, digits and underscores.")


def link(title: str, url: str) -> Json:
    flags = {"asDropdown": False, "targetBlank": True, "includeVars": False, "keepTime": False}
    return {"title": title, "url": url, "type": "link", "icon": "external link", "tooltip": "", "tags": [], **flags}


def prometheus_target(uid: str, expr: str, *, instant: bool, ref: str = "A", **more: str) -> Json:
    source = {"type": PROMETHEUS, "uid": uid}
    shape = {"instant": instant, "range": not instant, "editorMode": "code"}
    return {"refId": ref, "datasource": source, "expr": expr, **shape, **more}


@dataclass(frozen=True, slots=True)
class Panels:
    setup: Setup

    def graph(self, title: str, description: str, lines: dict[str, str], unit: str = "none", width: int = 12) -> Json:
        """`lines` maps each legend to its query."""
        options = {
            "legend": {"displayMode": "list", "placement": "bottom", "showLegend": True, "calcs": []},
            "tooltip": {"mode": "multi", "sort": "desc"},
        }
        defaults = {"unit": unit, "custom": {"lineWidth": 2, "showPoints": "auto"}}
        return _panel("timeseries", title, description, self._targets(lines, instant=False), options, defaults, width)

    def stat(
        self, title: str, description: str, values: dict[str, str], unit: str = "none", *, width: int = 6, **style: str
    ) -> Json:
        """`text="name"` shows the legend in place of the number; `bad="above zero"` turns it red there."""
        options = {
            "reduceOptions": {"calcs": ["lastNotNull"], "values": False},
            "textMode": style.get("text", "auto"),
            "colorMode": "value" if style.get("bad") else "none",
            "graphMode": "none",
            "justifyMode": "auto",
            "orientation": "auto",
            "wideLayout": True,
            "showPercentChange": False,
            "percentChangeColorMode": "standard",
        }
        steps = [{"color": "green", "value": None}, {"color": "red", "value": 0.5}]
        defaults = {"unit": unit, "thresholds": {"mode": "absolute", "steps": steps}}
        return _panel("stat", title, description, self._targets(values, instant=True), options, defaults, width, 5)

    def table(self, title: str, description: str, expr: str, value: str, to: str, unit: str = "none") -> Json:
        """`value` names the number, or is empty to hide it. Each row links to the console path `to`."""
        target = prometheus_target(self.setup.prometheus, expr, instant=True, format="table")
        panel = self._table(title, description, target, to, unit, sort=value)
        shown = {"excludeByName": {"Time": True, "Value": not value}, "renameByName": {"Value": value}}
        return panel | {"transformations": [{"id": "organize", "options": shown}]}

    def sql_table(self, title: str, description: str, sql: str, to: str) -> Json:
        target = {
            "refId": "A",
            "datasource": {"type": CLICKHOUSE, "uid": self.setup.clickhouse},
            "editorType": "sql",
            "pluginVersion": "4.20.0",
            "queryType": "table",
            "format": 1,
            "rawSql": sql,
        }
        return self._table(title, description, target, to, "none", height=18)

    def _table(
        self, title: str, description: str, target: Json, to: str, unit: str, sort: str = "", height: int = 8
    ) -> Json:
        options = {"frameIndex": 0, "showHeader": True, "sortBy": [{"displayName": sort, "desc": True}] if sort else []}
        defaults = {"unit": unit, "noValue": "None", "links": [link("Open in Truepath", self.setup.console + to)]}
        return _panel("table", title, description, [target], options, defaults, 24, height)

    def _targets(self, queries: dict[str, str], instant: bool) -> list[Json]:
        return [
            prometheus_target(self.setup.prometheus, expr, instant=instant, ref=chr(65 + place), legendFormat=legend)
            for place, (legend, expr) in enumerate(queries.items())
        ]


def cell(column: str) -> str:
    """A row's value, for a link."""
    return f"${{__data.fields.{column}:percentencode}}"


def laid_out(panels: list[Json]) -> list[Json]:
    """Numbered, and placed left to right in rows."""
    x = y = row_height = 0
    for number, panel in enumerate(panels, 1):
        size = panel["gridPos"]
        if x + size["w"] > 24:
            x, y, row_height = 0, y + row_height, 0
        panel["id"], panel["gridPos"] = number, size | {"x": x, "y": y}
        x, row_height = x + size["w"], max(row_height, size["h"])
    return panels


def _panel(
    kind: str, title: str, about: str, targets: list[Json], options: Json, defaults: Json, width: int, height: int = 8
) -> Json:
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": targets[0]["datasource"],
        "targets": targets,
        "options": options,
        "fieldConfig": {"defaults": defaults, "overrides": []},
        "gridPos": {"w": width, "h": height},
    }
