"""What a developer submits: the fields, their checks, and the files that carry them."""

from audition.submission.formatter import Formatter, FormatterChoice
from audition.submission.generation import GenerationParams, GenerationSettings
from audition.submission.reading import Parsed, Source, parse_submission, read_source
from audition.submission.schema import Quantization, Submission

__all__ = [
    "Formatter",
    "FormatterChoice",
    "GenerationParams",
    "GenerationSettings",
    "Parsed",
    "Quantization",
    "Source",
    "Submission",
    "parse_submission",
    "read_source",
]
