"""Deploys a small real model with a reward model, and chats with it. `make demo` runs this."""

import os
import subprocess
import sys
from pathlib import Path

from audition import Client

EXAMPLES = Path(os.path.relpath(Path(__file__).parent))
AUDITION = os.path.relpath(Path(sys.executable).with_name("audition"))


def audition(*arguments: str) -> None:
    print(f"\n$ {AUDITION} {' '.join(arguments)}", flush=True)
    if subprocess.run([AUDITION, *arguments]).returncode:
        sys.exit(f"\nThe demo stopped there. `{AUDITION} down` ends what it started.")


audition("deploy", str(EXAMPLES / "smollm2.yaml"))
submission_id = Client().list("deployed")[-1].submission_id
audition("chat", submission_id, "--request", str(EXAMPLES / "request.json"))
print(f"""
The model is still running. Over the next minutes it is profiled and scored, for which two judges
are downloaded (2.1 GB).

  Prefect UI        {Client().prefect_url} (`{AUDITION} up` prints its password)
  Chat with it      {AUDITION} chat {submission_id}
  See its scores    {AUDITION} show {submission_id}
  Remove it         {AUDITION} teardown {submission_id}
  Stop everything   {AUDITION} down
""")
