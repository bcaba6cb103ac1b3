"""Stands in for `vllm serve`. FAKE_VLLM names a JSON file that says how to behave, and gets a log.

It answers in the shape that vLLM 0.32 does. `make test-vllm` holds the engine against the real one.
"""

import json
import os
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SCRIPT = Path(os.environ["FAKE_VLLM"])


def note(**seen):
    with SCRIPT.with_suffix(".log").open("a") as log:
        print(json.dumps(seen), file=log)


def choice(index, ids):
    logprobs = {"token_logprobs": [-1.0 - index] * len(ids)}
    return {"index": index, "text": "not\u2028used", "token_ids": ids, "logprobs": logprobs}


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.answer(200, {})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        note(body=body)
        script = json.loads(SCRIPT.read_text())
        if "dies" in script:
            print(script["dies"], flush=True)
            os._exit(1)
        if "error" in script:
            self.answer(400, {"error": {"message": script["error"]}})
        elif body["stream"]:
            self.stream(script)
        elif "hangs" in script:
            self.hang()
        else:
            count = script.get("count", body["n"])
            self.answer(200, {"choices": [choice(n, script["ids"]) for n in range(count)][::-1]})

    def stream(self, script):
        """Send the ids, `at_once` to an event. Then finish, unless the script says otherwise."""
        self.send_response(200)
        self.end_headers()
        ids, step = script["ids"], script.get("at_once", 1)
        finishes = not script.keys() & {"hangs", "cut_off", "last_event"}
        for at in range(0, len(ids), step):
            reason = "length" if finishes and at + step >= len(ids) else None
            newest = choice(0, ids[at : at + step]) | {"finish_reason": reason}
            self.event(json.dumps({"choices": [newest]}, ensure_ascii=False))
        if "last_event" in script:
            self.event(json.dumps(script["last_event"]))
        if "hangs" in script:
            self.hang()
        elif "cut_off" not in script:
            self.event("[DONE]")

    def event(self, data):
        self.wfile.write(f"data: {data}\n\n".encode())

    def hang(self):
        with suppress(ConnectionResetError):
            self.rfile.read(1)  # Returns when the caller hangs up.
        note(hung_up=True)

    def answer(self, status, document):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())


if __name__ == "__main__":
    note(arguments=sys.argv[1:], environment=dict(os.environ), pid=os.getpid())
    if lines := json.loads(SCRIPT.read_text()).get("fails_to_start"):
        sys.exit("\n".join(lines))
    options = dict(each[2:].split("=", 1) for each in sys.argv if "=" in each)
    ThreadingHTTPServer((options["host"], int(options["port"])), Handler).serve_forever()
