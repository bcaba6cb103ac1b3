from types import SimpleNamespace

import pytest
from prefect.logging import disable_run_logger

from audition.base.errors import PermanentError
from audition.checkpoint.reading.source import HubAccess
from audition.tasks.finetune_checks import check_result
from tests.support.finetunes import unrunnable_spec
from tests.support.models import save, tiny


def test_a_result_is_checked_as_what_it_was_trained_to_be(tmp_path):
    folder = save(tiny(labels=1), tmp_path / "result")

    def check(objective):
        spec = unrunnable_spec(tmp_path, objective=objective, output_dir=str(folder))
        run = SimpleNamespace(finetune=spec.finetune, access=HubAccess)
        with disable_run_logger():
            check_result.fn(run, spec)
        return run

    assert check("reward").output_dir == str(folder)
    with pytest.raises(PermanentError, match=r"result_invalid.*not a causal"):
        check("sft")
