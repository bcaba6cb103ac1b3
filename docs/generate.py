"""Write the generated pages of docs/reference from the code. With --check, only compare them."""

import argparse
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from generator import client, commands, errors, flows, routes, settings

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- Generated from the code by `make docs`. Do not edit. -->"

PAGES: Mapping[str, Callable[[], list[str]]] = {
    "client.md": client.client_page,
    "commands.md": commands.page,
    "errors.md": errors.page,
    "finetune.md": settings.finetune_page,
    "flows.md": flows.page,
    "records.md": client.records_page,
    "routes.md": routes.page,
    "settings.md": settings.operator_page,
    "submission.md": settings.submission_page,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="Fail if a page is out of date.")
    arguments = parser.parse_args()

    stale = []
    for name, blocks in PAGES.items():
        path = REFERENCE / name
        text = "\n\n".join(block for block in (NOTICE, *blocks()) if block) + "\n"
        if path.exists() and path.read_text(encoding="utf-8") == text:
            continue
        stale.append(name)
        if not arguments.check:
            path.write_text(text, encoding="utf-8")
    if stale and arguments.check:
        sys.exit(f"Out of date in docs/reference: {', '.join(stale)}. Run `make docs`.")


if __name__ == "__main__":
    main()
