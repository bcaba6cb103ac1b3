"""Deploys a small real model with a reward model, and chats with it. `make demo` runs this."""

import json
import os
import subprocess
import sys
from pathlib import Path

EXAMPLES = Path(os.path.relpath(Path(__file__).parent))
AUDITION = os.path.relpath(Path(sys.executable).with_name("audition"))


def audition(*arguments: str, quiet: bool = False) -> str:
    """Run a command as a user would. With `quiet`, return its output instead of showing it."""
    if not quiet:
        print(f"\n$ {AUDITION} {' '.join(arguments)}", flush=True)
    done = subprocess.run(
        [AUDITION, *arguments], stdout=subprocess.PIPE if quiet else None, text=True
    )
    if done.returncode:
        sys.exit(f"\nThe demo stopped there. `{AUDITION} down` ends what it started.")
    return done.stdout


audition("deploy", str(EXAMPLES / "smollm2.yaml"))
deployed = json.loads(audition("list", "--status", "deployed", "--json", quiet=True))
submission_id = deployed[-1]["submission_id"]
audition("chat", submission_id, "--request", str(EXAMPLES / "request.json"))
ui = json.loads(audition("up", "--json", quiet=True))["prefect_url"]
print(f"""
The model is still running.

  Prefect UI        {ui}
  Chat with it      {AUDITION} chat {submission_id}
  Remove it         {AUDITION} teardown {submission_id}
  Stop everything   {AUDITION} down
""")
