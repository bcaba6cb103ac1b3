"""`audition chat` without a message: a conversation at the terminal."""

import contextlib
import sys

from audition.base.errors import AuditionError
from audition.cli.output import print_problems, say
from audition.cli.views import print_greeting, print_reply
from audition.client import Client
from audition.prompting.chat import ChatRequest, Reply
from audition.records import Status

_HELP = "/candidates shows the last ranking, /reset starts again, /quit or Ctrl-D leaves."


def converse(
    client: Client, submission_id: str, opening: ChatRequest, *, quiet: bool
) -> list[Reply]:
    """Chat line by line, and return the replies. With `quiet`, nothing is written to stdout."""
    record = client.show(submission_id)
    if record.status != Status.DEPLOYED:
        record.require_endpoint()  # Refuses, with the way out of that status.
    at_terminal = sys.stdin.isatty()
    if at_terminal:
        with contextlib.suppress(ImportError):
            import readline  # noqa: F401 (gives `input` line editing and history)
        role = f" as {opening.bot_name}" if "bot_name" in opening.given() else ""
        say(f"Chatting with {submission_id}{role}. {_HELP}", aside=True)
    request, replies = opening, list[Reply]()
    prompt = f"{opening.user_name}: " if at_terminal and not quiet else ""
    if not quiet:
        print_greeting(opening)
    while (line := _read(prompt)) not in ("/quit", "/exit"):
        if line == "/reset":
            request = opening
            if not quiet:
                print_greeting(opening)
        elif line == "/help":
            say(_HELP, aside=True)
        elif line == "/candidates":
            if replies and not quiet:
                print_reply(replies[-1], request.bot_name, with_candidates=True)
        elif line and (reply := _ask(client, submission_id, request, line, forgiving=at_terminal)):
            replies.append(reply)
            request = request.followed_by(request.user_name, line)
            request = request.followed_by(request.bot_name, reply.model_output.strip())
            if not quiet:
                print_reply(reply, request.bot_name, with_candidates=False)
    return replies


def _ask(
    client: Client, submission_id: str, request: ChatRequest, line: str, *, forgiving: bool
) -> Reply | None:
    """Get a reply. If `forgiving`, an error or Ctrl-C costs this turn and not the conversation."""
    try:
        return client.chat(submission_id, line, request=request)
    except (AuditionError, KeyboardInterrupt) as error:
        if not forgiving:
            raise
        if isinstance(error, AuditionError):
            print_problems(error.problems)
        say("(Not sent.)", aside=True)
        return None


def _read(prompt: str) -> str:
    try:
        return input(prompt).strip()
    except (EOFError, KeyboardInterrupt):
        return "/quit"
