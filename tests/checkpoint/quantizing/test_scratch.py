import shutil

import pytest

from audition.checkpoint.quantizing import quality
from audition.checkpoint.quantizing.scratch import trim
from audition.checkpoint.quantizing.shards import write_description, write_shard
from tests.support.models import checked, conversion, save, tiny


class Pipeline:
    """A conversion that fetches and writes a shard only once the gate asks for it."""

    def __init__(self, repo, work, profile):
        self.recipe = checked(repo, quantization=profile).recipes["model"]
        self.repo, self.scratch, self.store = repo, work / "scratch", work / "store"
        self.output, self.paths = self.scratch / "artifact", {}
        for folder in (self.output, self.store):
            folder.mkdir(parents=True)
        sides = {file.digest: repo / file.name for file in self.recipe.side_files}
        write_description(self.recipe, sides, self.output)
        self.written, self.measured, self.peak = [], set(), 0

    def write_up_to(self, wanted):
        recipe = self.recipe
        while wanted.name not in self.written:
            done = {"written": self.written, "uploaded": self.written, "measured": self.measured}
            trim(recipe, self.paths, self.output, **done)
            shard = recipe.shards[len(self.written)]
            for file in recipe.weight_files:
                if file.digest in shard.needs() and file.digest not in self.paths:
                    self.paths[file.digest] = self.scratch / file.name
                    shutil.copy(self.repo / file.name, self.scratch)
            path = write_shard(shard, recipe.scheme, self.paths, self.output)
            (self.store / shard.name).hardlink_to(path)  # As a store in a folder takes it.
            self.written.append(shard.name)
            held = self.scratch.rglob("*.safetensors")
            self.peak = max(self.peak, sum(path.stat().st_size for path in held))


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {}), ("llama", {"tie_word_embeddings": True}), ("qwen3_moe", {})],
)
def test_trimming_changes_neither_the_artifact_nor_its_quality(kind, changes, tmp_path):
    model = tiny(kind, num_hidden_layers=12, **changes)
    # Layers lie across the shards' edges.
    repo = save(model, tmp_path / "repo", max_shard_size=model.get_memory_footprint() // 7)
    whole, piped = conversion(repo, tmp_path / "whole", "w8"), Pipeline(repo, tmp_path, "w8")
    folder = whole.write()

    measured = quality.measure(
        piped.recipe, piped.paths, piped.output, piped.write_up_to, piped.measured.add
    )

    assert measured == whole.measure()
    for shard in piped.recipe.shards:
        assert (piped.store / shard.name).read_bytes() == (folder / shard.name).read_bytes()
    assert piped.peak < piped.recipe.download_bytes / 2


def test_a_copy_holds_only_the_shard_in_hand(tmp_path):
    repo = save(tiny(num_hidden_layers=8), tmp_path / "repo", max_shard_size="200KB")
    piped = Pipeline(repo, tmp_path, "none")
    piped.write_up_to(piped.recipe.shards[-1])
    largest = max(file.size for file in piped.recipe.weight_files)
    assert 1.9 * largest < piped.peak < 2.1 * largest
