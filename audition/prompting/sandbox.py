"""Renders a submitted chat template in a worker process, under size, time and memory limits.

Jinja's sandbox keeps a template from reaching Python. It does not stop one from looping for ever or
building a huge string, and only a separate process can be stopped in the middle of either.
"""

import atexit
import contextlib
import json
import resource
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from audition.base.errors import RefusedError, summary

MAX_TEMPLATE_CHARACTERS = 100_000
MAX_OUTPUT_CHARACTERS = 4_000_000
MAX_CPU_SECONDS = 2
MAX_MEMORY_BYTES = 1 << 30

_FIX = "Correct the template, or choose another formatter."


class TemplateRaisedError(RefusedError):
    """The template ran, and objected to these messages."""


class _Worker:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: subprocess.Popen[str] | None = None
        atexit.register(self._stop)

    def ask(self, question: str) -> str:
        """Send a line and return the answer, or an empty string if the worker died of it."""
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._stop()
                self._process = subprocess.Popen(
                    [sys.executable, "-P", "-m", __name__],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    text=True,
                )
            assert self._process.stdout
            answer = ""
            try:
                print(question, file=self._process.stdin, flush=True)
                answer = self._process.stdout.readline()
            finally:
                if not answer:
                    self._stop()
            return answer

    def _stop(self) -> None:
        if self._process:
            with contextlib.suppress(BrokenPipeError), self._process:
                self._process.kill()
            self._process = None


_worker = _Worker()


def render_template(source: str, variables: Mapping[str, Any]) -> str:
    if len(source) > MAX_TEMPLATE_CHARACTERS:
        raise _over_limit(f"is longer than {MAX_TEMPLATE_CHARACTERS:,} characters")
    line = _worker.ask(json.dumps([source, variables]))
    if not line:
        raise _over_limit(f"ran for more than {MAX_CPU_SECONDS} s")
    outcome, text = json.loads(line)
    if outcome == "too large":
        raise _over_limit(f"builds more than {MAX_OUTPUT_CHARACTERS:,} characters")
    if outcome != "rendered":
        error = TemplateRaisedError if outcome == "raised" else RefusedError
        raise error("chat_template_invalid", f"The tokenizer's chat template fails: {text}", _FIX)
    return str(text)


def _over_limit(reason: str) -> RefusedError:
    return RefusedError("chat_template_invalid", f"The tokenizer's chat template {reason}.", _FIX)


class _GenerationTag(Extension):
    """`{% generation %}` marks the bot's text for training; it adds nothing to the output."""

    tags = {"generation"}  # noqa: RUF012 (Jinja declares it as an instance attribute)

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


@lru_cache(maxsize=4)
def _compiled(source: str) -> Template:
    """Compile the template in the dialect that transformers gives chat templates."""
    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
    )
    functions: dict[str, Callable[..., Any]] = {
        "raise_exception": _raise_exception,
        "strftime_now": lambda pattern: datetime.now().astimezone().strftime(pattern),
    }
    environment.globals.update(functions)
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False, **options}
    )
    return environment.from_string(source)


def _answer(source: str, variables: dict[str, Any]) -> tuple[str, str]:
    try:
        chunks, size = [], 0
        for chunk in _compiled(source).generate(tools=None, documents=None, **variables):
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_OUTPUT_CHARACTERS:
                return "too large", ""
        return "rendered", "".join(chunks)
    except MemoryError:
        return "too large", ""
    except Exception as error:
        return "broken" if isinstance(error, TemplateSyntaxError) else "raised", summary(error)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with contextlib.suppress(ValueError, OSError):  # macOS does not take this limit.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for line in sys.stdin:
        # CPU time, so that a busy machine fails no honest template. The signal ends the process.
        signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
        print(json.dumps(_answer(*json.loads(line))), flush=True)


if __name__ == "__main__":
    _serve()
