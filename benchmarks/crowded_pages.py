"""The pages with 2,000 submissions, and as a ratio to the same pages with 20."""

import statistics
import tempfile
import time
from pathlib import Path

from audition.base.home import Home
from audition.registry import Database, Registry
from audition.web.gateway import FRESH_SECONDS
from benchmarks.long_arena import fill
from tests.support.gateway import Site
from tests.support.services import serve

MODEL = "team18-model6_v18"
PAGES = (
    *("/", "/?style_control=true", "/?q=v19", "/?page=20", "/submissions?status=any"),
    *(f"/submissions/{MODEL}", f"/submissions/{MODEL}/ratings", "/operator/retirement"),
)
ROUNDS, SECONDS_BETWEEN = 15, 0.3


def measure(count: int, folder: Path) -> dict[str, list[float]]:
    """Time each page for an admin. The rounds outlast the cache, so its renewals are among them."""
    (home := Home.locate(folder / str(count))).create()
    registry = Registry(Database.of(home))
    for name in fill(registry, count):
        serve(registry, registry.submissions.reopen(name, actor="me"))
    seconds: dict[str, list[float]] = {page: [] for page in PAGES}
    with Site(registry, home.root, FRESH_SECONDS) as site:
        admin = site.caller("operator", "admin")
        for page in PAGES:
            for _ in range(1 + ROUNDS):
                began = time.perf_counter()
                admin.get(page).raise_for_status()
                seconds[page].append(time.perf_counter() - began)
                time.sleep(SECONDS_BETWEEN)
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        few, many = measure(20, Path(folder)), measure(2000, Path(folder))
    for page, (first, *later) in many.items():
        median = statistics.median(later)
        ratio = median / statistics.median(few[page][1:])
        print(
            f"{page:30} median {median * 1000:4.0f} ms, {ratio:5.1f} times as long; "
            f"slowest {max(later) * 1000:4.0f} ms; first {first * 1000:4.0f} ms"
        )


if __name__ == "__main__":
    main()
