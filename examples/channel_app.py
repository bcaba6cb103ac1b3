"""A small chat app on a channel, with OpenAI's own client.

    export OPENAI_BASE_URL=http://127.0.0.1:PORT/v1 OPENAI_API_KEY=KEY
    python examples/channel_app.py CHANNEL USER

Type a message, or /retry, /edit TEXT, /up or /down for the last reply.
"""

import sys

from openai import OpenAI
from openai.types.chat import ChatCompletionMessageParam

if len(sys.argv) != 3:
    sys.exit(__doc__)
channel, user = sys.argv[1:]
client = OpenAI()
messages: list[ChatCompletionMessageParam] = [{"role": "system", "content": "A cheerful baker."}]


def reply() -> str:
    """Print the next reply as it comes, add it to the chat, and return its id."""
    text = ""
    for chunk in client.chat.completions.create(
        model=channel, messages=messages, user=user, stream=True
    ):
        piece = chunk.choices[0].delta.content or ""
        print(piece, end="", flush=True)
        text += piece
    print()
    messages.append({"role": "assistant", "content": text})
    return chunk.id


def feedback(reply_id: str, kind: str, text: str = "") -> None:
    body = {"reply_id": reply_id, "kind": kind, "text": text}
    client.post(str(client.base_url.join("../feedback")), body=body, cast_to=object)


last = None
for line in filter(None, map(str.strip, sys.stdin)):
    command, _, text = line.partition(" ")
    if last and command in ("/up", "/down"):
        feedback(last, command[1:])
    elif last and command == "/edit" and text:
        feedback(last, "edit", text)
        messages[-1] = {"role": "assistant", "content": text}
    elif last and command == "/retry":
        feedback(last, "retry")
        messages.pop()
        last = reply()
    else:
        if last:
            feedback(last, "continue")
        messages.append({"role": "user", "content": line})
        last = reply()
