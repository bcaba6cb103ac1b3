"""The page that checks and submits a model. Its form is made from the submission's schema."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args, get_origin

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel

from audition.inputs.fields import bare, is_number
from audition.operations.context import Context
from audition.submission import Submission
from audition.submission.formatter import PRESETS, Formatter, Preset
from audition.submission.generation import GenerationSettings
from audition.web.access import DevelopersContext
from audition.web.disclosure import disclosed
from audition.web.rendering import page

router = APIRouter()

FieldKind = Literal["text", "number", "list", "flag", "choice", "template", "formatter"]


@dataclass(frozen=True)
class FormField:
    name: str
    kind: FieldKind
    description: str
    default: str
    choices: tuple[str, ...]


@router.get("/submit")
def submit(
    request: Request,
    context: DevelopersContext,
    earlier: Annotated[str | None, Query(alias="from")] = None,
) -> HTMLResponse:
    """With `from`, the form starts from that submission's settings."""
    return page(
        request,
        "submit",
        general=_form_fields(Submission),
        sampling=_form_fields(GenerationSettings),
        templates=_form_fields(Formatter),
        presets={name: preset.model_dump() for name, preset in PRESETS.items()},
        earlier=earlier,
        given=_as_submitted(context, earlier) if earlier else {},
        follow_ups=not earlier or context.record(earlier).wants_follow_ups is not False,
    )


def _as_submitted(context: Context, submission_id: str) -> dict[str, Any]:
    """The settings without what preflight filled in, which would not follow a change."""
    record = context.record(submission_id)
    submitted = context.registry.submissions.submitted(submission_id)
    shown = disclosed(record.model_copy(update={"submission": submitted}), context).submission
    fields = shown.model_dump(exclude_defaults=True)
    if context.actor.is_admin:
        fields["developer_uid"] = record.developer_uid
    return fields | shown.model_dump(include={"formatter", "reward_formatter"}, exclude_none=True)


def _form_fields(model: type[BaseModel]) -> dict[str, FormField]:
    fields = {}
    for name, field in model.model_fields.items():
        annotation, default = bare(field.annotation), field.default
        kinds: dict[FieldKind, bool] = {
            "formatter": name.endswith("formatter"),
            "template": name.endswith("_template"),
            "choice": get_origin(annotation) is Literal,
            "list": get_origin(annotation) is list,
            "flag": annotation is bool,
            "number": is_number(annotation),
            "text": True,
        }
        kind = next(kind for kind, applies in kinds.items() if applies)
        shown = json.dumps(default) if isinstance(default, int | float) else default
        fields[name] = FormField(
            name,
            kind,
            field.description or "",
            shown if isinstance(shown, str) else "",
            get_args(Preset if kind == "formatter" else annotation),
        )
    return fields
