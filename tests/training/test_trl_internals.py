import pytest
import trl

from audition.training.job.trl_internals import Pretokenized, Resumable


@pytest.mark.parametrize("name", ["SFTTrainer", "DPOTrainer", "RewardTrainer"])
def test_each_trainer_still_has_the_methods_that_are_overridden(name):
    own = vars(Pretokenized) | vars(Resumable)
    overridden = {method for method in own if not method.startswith("__")}
    assert "_prepare_dataset" in overridden
    assert overridden <= set(dir(getattr(trl, name)))
