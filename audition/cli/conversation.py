"""`audition chat` without a message: a conversation at the terminal."""

import contextlib
import sys

from audition.cli.output import print_problems, print_reply, say
from audition.client import Client
from audition.errors import TransientError
from audition.prompting.chat import ChatRequest, Reply

_HELP = "/candidates shows the last ranking, /reset starts again, /quit or Ctrl-D leaves."


def converse(
    client: Client, submission_id: str, opening: ChatRequest, *, quiet: bool
) -> list[Reply]:
    """Returns the replies. With `quiet`, nothing is written to stdout."""
    client.show(submission_id).serving_endpoint()
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives `input` line editing and history)
        say(f"Chatting with {submission_id}. {_HELP}", aside=True)
    request, replies = opening, list[Reply]()
    while (line := _read(f"{opening.user_name}: " if at_terminal and not quiet else "")) != "/quit":
        if line == "/reset":
            request = opening
        elif line == "/candidates":
            if replies and not quiet:
                print_reply(replies[-1], request.bot_name, with_candidates=True)
        elif line:
            asked = request.followed_by(request.user_name, line)
            try:
                reply = client.chat(submission_id, request=asked)
            except TransientError as error:
                if not at_terminal:
                    raise
                print_problems(error.problems)  # The conversation so far is kept.
                continue
            replies.append(reply)
            request = asked.followed_by(request.bot_name, reply.model_output.strip())
            if not quiet:
                print_reply(reply, request.bot_name, with_candidates=False)
    return replies


def _read(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except (EOFError, KeyboardInterrupt):
        return "/quit"
