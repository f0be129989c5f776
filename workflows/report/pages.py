"""Fills the templates. They escape every value, so a user's text stays text."""

import base64
import hashlib
from functools import cache
from pathlib import Path
from typing import Any

import jinja2

from sar2map.workflows.report.words import figure, metres

TEMPLATES = Path(__file__).with_name("templates")


def render(template: str, script: str | None = None, **values: Any) -> str:
    """`script` names the one file of JavaScript that the page holds, and that its security policy lets run."""
    code = (TEMPLATES / script).read_text(encoding="utf-8") if script else ""
    digest = base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()
    style = (TEMPLATES / "page.css").read_text(encoding="utf-8")
    return _environment().get_template(template).render(style=style, script=code, script_hash=digest, **values)


def data_address(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        optimized=False,  # a page is rendered once, so folding its constants costs more than it saves
    )
    environment.filters |= {"metres": metres, "figure": figure, "commas": "{:,}".format, "percent": "{:.0%}".format}
    return environment
