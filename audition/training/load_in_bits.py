"""Says what `load_in_bits` leaves unquantized in a mixture of experts, which is most of it."""

from audition.checkpoint.recipe import Recipe
from audition.records import human_bytes
from audition.training.settings import Finetune


def unquantized_experts_note(finetune: Finetune, recipe: Recipe) -> str | None:
    """Return a note if the base has experts that bitsandbytes skips, as they are not `Linear`."""
    if not finetune.load_in_bits:
        return None
    # Imported here, since it brings in torch.
    from audition.checkpoint.reading.architecture import Architecture

    base = Architecture(finetune.base_model, recipe.config, recipe.role)
    count = sum(base.renamer.state[name].numel() for name in base.experts.parameters)
    if not count:
        return None
    return (
        f"`load_in_bits` does not shrink a mixture's experts, which are "
        f"{count / base.parameter_count:.0%} of {finetune.base_model}. They take "
        f"{human_bytes(2 * count)} on each GPU."
    )
