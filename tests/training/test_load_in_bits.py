import pytest
import torch

from audition.records import human_bytes
from tests.support.models import save, tiny
from tests.training.jobs import dialogues, specified
from tests.training.test_job import trainer_for


def notes(spec):
    return [note for note in spec.base.notes if "load_in_bits" in note]


@pytest.mark.parametrize("kind", ["mixtral", "llama4_text"])
def test_the_experts_that_stay_unquantized_are_named_before_the_job(tmp_path, kind):
    model = tiny(kind)
    base = save(model, tmp_path / "base")
    spec = specified(tmp_path, base, dialogues(4), load_in_bits=8)
    held = trainer_for(spec, base, tmp_path)[0].model.named_parameters()
    plain = sum(w.numel() for name, w in held if "expert" in name and w.dtype != torch.int8)
    (note,) = notes(spec)
    assert f"{plain / model.num_parameters():.0%} of" in note
    assert f"take {human_bytes(2 * plain)}" in note
    assert not notes(specified(tmp_path, base, dialogues(4)))


def test_a_dense_base_needs_no_note(tmp_path, llama):
    assert not notes(specified(tmp_path, llama, dialogues(4), load_in_bits=8))
