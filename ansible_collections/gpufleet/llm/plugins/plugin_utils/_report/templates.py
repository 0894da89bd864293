"""The template files beside this one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import jinja2


@cache
def _environment(*, is_page: bool) -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(loader=loader, autoescape=is_page, trim_blocks=not is_page)


def render(template: str, filters: Mapping[str, Callable[..., Any]] | None = None, /, **values: Any) -> str:
    environment = _environment(is_page=".html" in template)
    environment.filters.update(filters or {})
    return environment.get_template(template).render(values)
