"""The pages of what users write: blocks, the set-up file, submissions and fine-tunes."""

import json
from typing import Any

from audition import blocks
from audition.runtime.settings import Toleration
from audition.setup.installation import Installation
from audition.setup.sections import SECTIONS, Section
from audition.submission.formatter import PRESETS, Formatter
from audition.submission.schema import Submission
from audition.training.settings import Finetune
from generator.fields import Model, heading_link, input_table, nested_models
from generator.markdown import code, docstring, table

_HOW = (
    "[`audition config set SECTION.FIELD=VALUE`](../how-to/configure.md) changes one. Where two "
    "blocks have one section's name, it is the one in use."
)


def operator_page() -> list[str]:
    exported = (getattr(blocks, name) for name in sorted(blocks.__all__))
    types: list[Any] = [each for each in exported if isinstance(each, type)]
    by_slug = {block.get_block_type_slug(): block for block in types}
    rows = (
        (code(section.name), heading_link(by_slug[section.slug]), _when_applied(section))
        for section in SECTIONS
    )
    page = ["# Settings", docstring(blocks), _HOW]
    page += [table(("Section", "Block", "A change applies"), rows)]
    for block in types:
        slug = block.get_block_type_slug()
        name = next(each.block_name for each in SECTIONS if each.slug == slug)
        page += [
            f"## {block.__name__}",
            f"Section {code(name)}, or **{block.get_block_type_name()}** in the UI.",
            docstring(block),
            input_table(block, {Toleration: "Kubernetes tolerations"}),
        ]
    sections = input_table(Installation, _sections_with_a_block(types))
    return [*page, "## The set-up file", docstring(Installation), sections]


def submission_page() -> list[str]:
    page = ["# Submission fields", docstring(Submission)]
    page += [input_table(Submission, {Formatter: f"a preset, or a {heading_link(Formatter)}"})]
    page += ["## Formatter", docstring(Formatter), input_table(Formatter), "## Presets"]
    for name, preset in PRESETS.items():
        lines = "\n".join(f"{field}: {json.dumps(value)}" for field, value in preset)
        page += [f"### {code(name)}", f"```yaml\n{lines}\n```"]
    return page


def finetune_page() -> list[str]:
    formatter = f"a preset, or a {heading_link(Formatter, 'submission.md')}"
    return [
        "# Fine-tune fields",
        docstring(Finetune),
        input_table(Finetune, {Formatter: formatter}),
    ]


def _when_applied(section: Section) -> str:
    if section.within:
        return "as on one machine"
    others = (f"{code(field)}: {when}" for field, when in section.applies_to.items())
    return ". ".join((section.applies, *others))


def _sections_with_a_block(types: list[Model]) -> dict[Model, str]:
    """Link each section of the set-up file to the block that has its fields from the same model."""
    links = {}
    for field in Installation.model_fields.values():
        for section in nested_models(field.annotation):
            shared = [base for base in section.__mro__ if getattr(base, "model_fields", None)]
            for block in types:
                if any(issubclass(block, base) for base in shared):
                    links[section] = f"the fields of {heading_link(block)}"
    return links
