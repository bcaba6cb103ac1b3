"""The work folder: models that are made once and kept, and the programs that are timed."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import snapshot_download

from audition.checkpoint.samples import calibration_texts
from audition.prompting.rendering import Renderer
from benchmarks.speed.environments import python_of
from benchmarks.speed.figures import Measures
from tests.support.artifacts import stored
from tests.support.models import save, tiny

MODEL, CLASSIFIER = "HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"
PROGRAMS = Path(__file__).with_name("programs")


class Workshop:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder

    @cached_property
    def source(self) -> Path:
        needed = {"allow_patterns": ["*.json", "model.safetensors"], "ignore_patterns": "*/*"}
        return self.kept("source", lambda to: snapshot_download(MODEL, local_dir=to, **needed))

    @cached_property
    def artifact(self) -> Path:
        return self.kept("w8", lambda to: stored(self.source, to)) / "artifact"

    @cached_property
    def openvino_model(self) -> Path:
        command = [self.python("exporter"), "-m", "optimum.commands.optimum_cli", "export"]
        command += ["openvino", "--model", self.source, "--weight-format", "int8"]
        return self.kept(
            "openvino", lambda to: self.run(*command, "--task", "text-generation-with-past", to)
        )

    def large(self, shard_size: str) -> Path:
        """A random Llama of TinyLlama's shape: 1.1B parameters, in 2.2 GB."""

        def make(folder: Path) -> None:
            shape = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22}
            shape |= {"num_attention_heads": 32, "head_dim": 64, "num_key_value_heads": 4}
            model = tiny(**shape, vocab_size=32_000, initializer_range=0.02, dtype="bfloat16")
            save(model, folder, max_shard_size=shard_size)

        return self.kept(f"large-{shard_size}", make)

    def classifier(self, tokens: int) -> Path:
        """An artifact of GPT-2 with an untrained head, which reads a text's last `tokens`."""

        def make(folder: Path) -> None:
            torch.manual_seed(0)
            options = {"model_max_length": tokens, "pad_token": "<|endoftext|>"}
            tokenizer = transformers.AutoTokenizer.from_pretrained(CLASSIFIER, **options)
            tokenizer.save_pretrained(repo := folder / "repo")
            transformers.AutoModelForSequenceClassification.from_pretrained(
                CLASSIFIER, num_labels=1, pad_token_id=tokenizer.pad_token_id
            ).save_pretrained(repo)
            stored(self.source, folder, role="reward", reward_repo=str(repo))

        return self.kept(f"classifier-{tokens}", make) / "artifact"

    def prompt(self, number: int, tokens: int) -> str:
        """Chat text of just so many tokens. No two numbers' texts start alike."""
        tokenizer, ids = self._chat_text
        for start in range(97 * number % (len(ids) - 2 * tokens), len(ids)):
            text = tokenizer.decode(ids[start : start + tokens])
            if len(tokenizer.encode(text)) == tokens:
                return text
        raise LookupError(f"No text of {tokens} tokens")

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        if not (folder := self.folder / name).exists():
            with self.scratch() as scratch:
                make(scratch / name)
                shutil.move(scratch / name, folder)
        return folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            yield Path(name)

    def python(self, peer: str | None) -> Path:
        return python_of(peer, self.folder) if peer else Path(sys.executable)

    def run(self, *command: str | Path) -> tuple[float, str]:
        """The seconds that a whole process took, and the last line that it printed."""
        began = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        if done.returncode:
            sys.exit(f"{' '.join(map(str, command))} has failed:\n{done.stderr[-4000:]}")
        return seconds, done.stdout.strip().rpartition("\n")[2]

    @contextmanager
    def worker(
        self, peer: str | None, program: str, **setup: Any
    ) -> Iterator[Callable[..., Measures]]:
        """A process that stays loaded, and does one piece of work for each call."""
        command = [self.python(peer), PROGRAMS / program, json.dumps(setup, default=str)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, **pipes) as process:

            def ask(**work: Any) -> Measures:
                print(json.dumps(work), file=process.stdin, flush=True)
                if not (line := process.stdout.readline()):
                    sys.exit(f"{program} has failed; its error is above.")
                return json.loads(line)

            yield ask

    @cached_property
    def _chat_text(self) -> tuple[Any, list[int]]:
        tokenizer = transformers.AutoTokenizer.from_pretrained(self.source)
        text = "\n".join(calibration_texts(None, Renderer.of("pygmalion", None)))
        return tokenizer, tokenizer.encode(text, verbose=False)
