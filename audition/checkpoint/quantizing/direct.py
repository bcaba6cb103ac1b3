"""Runs a whole conversion in this process, with no flow, registry or store.

A fine-tune fetches its base model this way, and the benchmarks time it.
"""

from collections.abc import Callable
from pathlib import Path

from audition.checkpoint.quantizing.gptq import calibrate
from audition.checkpoint.quantizing.quality import measure
from audition.checkpoint.quantizing.shards import write_description, write_shard
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Recipe
from audition.records import Quality


class DirectConversion:
    def __init__(self, recipe: Recipe, access: HubAccess, scratch: Path) -> None:
        """Fetch the recipe's source files into `scratch`."""
        self._recipe, self.folder = recipe, scratch / "artifact"
        self._paths = {
            file.digest: open_source(file.location, access).fetch(
                file, scratch / "source" / str(number), lambda done: None
            )
            for number, file in enumerate(recipe.files)
        }

    def write(self) -> Path:
        recipe, paths, folder = self._recipe, self._paths, self.folder
        folder.mkdir(parents=True)
        write_description(recipe, paths, folder)
        calibrated = calibrate(recipe, paths, folder) if recipe.scheme.calibrated else None
        for shard in recipe.shards:
            write_shard(shard, recipe.scheme, paths, folder, calibrated=calibrated)
        return folder

    def measure(self, done_with: Callable[[str], None] = lambda name: None) -> Quality:
        return measure(self._recipe, self._paths, self.folder, done_with=done_with)
