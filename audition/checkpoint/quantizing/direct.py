"""A whole conversion in this process, with no registry or store: for benchmarks and tests.

As in a `convert` run, torch is imported only by the stages that need it.
"""

from pathlib import Path

from audition.checkpoint.quantizing.shards import write_description, write_shard
from audition.checkpoint.reading.hub import open_source
from audition.checkpoint.reading.source import HubAccess
from audition.checkpoint.recipe import Recipe
from audition.records import Quality


class DirectConversion:
    def __init__(self, recipe: Recipe, access: HubAccess, scratch: Path) -> None:
        """Fetches the source files."""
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
        calibrated = None
        if recipe.scheme.calibrated:
            from audition.checkpoint.quantizing.gptq import calibrate

            calibrated = calibrate(recipe, paths, folder)
        for shard in recipe.shards:
            write_shard(shard, recipe.scheme, paths, folder, calibrated=calibrated)
        return folder

    def measure(self) -> Quality:
        from audition.checkpoint.quantizing.quality import measure

        return measure(self._recipe, self._paths, self.folder)
