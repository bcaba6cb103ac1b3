"""Templates. Everything put into one is escaped."""

from typing import Any

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("audition.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def page(request: Request, name: str, status: int = 200, **values: Any) -> HTMLResponse:
    caller = getattr(request.state, "caller", None)
    html = _TEMPLATES.get_template(f"{name}.html").render(caller=caller, page=name, **values)
    return HTMLResponse(html.encode(errors="replace"), status)
