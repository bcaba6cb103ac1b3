"""Templates. Everything put into one is escaped."""

from typing import Any

import humanize
import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from audition.submission.differences import settings_in_words

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("audition.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {"commas": humanize.intcomma, "settings_in_words": settings_in_words}


def page(request: Request, name: str, code: int = 200, /, **values: Any) -> HTMLResponse:
    html = _TEMPLATES.get_template(f"{name}.html").render(
        viewer=getattr(request.state, "caller", None),
        page=name,
        path=request.scope["path"],
        query=dict(request.query_params),
        **values,
    )
    return HTMLResponse(html.encode(errors="replace"), code)
