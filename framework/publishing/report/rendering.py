"""The templates, with the filters and functions that they may use. Every value in a page is escaped."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from framework.publishing import metric_groups
from framework.publishing.report.charts import square, stairs
from framework.publishing.report.parameters import exact


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)


def _figure(value: object) -> object:
    if value is None:
        return "-"
    return f"{value:.5g}" if isinstance(value, float) else value


@cache
def _environment() -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.globals.update(square=square, stairs=stairs, zip=zip, cut_at_half=metric_groups.cut_at_half)
    environment.filters.update(
        of_training=metric_groups.of_training, of_test=metric_groups.of_test, in_brief=metric_groups.in_brief
    )
    environment.filters["figure"] = _figure
    environment.filters["exact"] = exact
    environment.filters["moment"] = lambda time: f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
    return environment
