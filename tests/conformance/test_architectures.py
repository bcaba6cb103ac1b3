"""Every architecture that transformers can generate text with is served rightly, or refused."""

import shutil

import pytest

from tests.conformance import table
from tests.conformance.deploying import (
    QUANTIZED,
    REFUSED,
    UNTESTED,
    UntestableError,
    deploy,
)
from tests.conformance.shrinking import CLASS_NAMES
from tests.support.models import long

# These must be served and quantized.
QUICK = [
    *("llama", "mistral", "mixtral", "qwen2", "qwen3", "qwen3_moe"),
    *("gemma2", "gemma3", "phi3", "glm4", "mistral3", "gemma4_text", "opt"),
]


@pytest.fixture(scope="module")
def note(pytestconfig):
    """Holds an outcome against the table or, with --write-table, puts it there."""
    documented = table.read()

    def compare(kind, outcome):
        assert documented.get(kind) == outcome, "The table is stale: run `make models-table`"

    if not pytestconfig.getoption("--write-table", False):
        yield compare
        return
    yield documented.__setitem__
    table.write({kind: documented[kind] for kind in CLASS_NAMES if kind in documented})


@pytest.mark.parametrize(
    "kind", [*QUICK, *(long(k) for k in sorted(CLASS_NAMES.keys() - {*QUICK}))]
)
def test_it_gives_transformers_ids_or_is_refused(kind, note, tmp_path):
    try:
        outcome = deploy(kind, tmp_path)
    except UntestableError as error:
        assert kind not in QUICK, error  # noqa: PT017
        note(kind, error.outcome)
        pytest.skip(f"{kind}: {error}")
    shutil.rmtree(tmp_path)  # Together they would take gigabytes.
    assert kind not in QUICK or outcome.verdict == QUANTIZED, outcome
    note(kind, outcome)


def test_the_table_has_every_architecture_and_at_least_forty_are_served(pytestconfig):
    if pytestconfig.getoption("--write-table", False):
        pytest.skip("The table is written after the last test.")
    documented = table.read()
    assert documented.keys() == CLASS_NAMES.keys()
    assert sum(each.verdict not in (REFUSED, UNTESTED) for each in documented.values()) >= 40
