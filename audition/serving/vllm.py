"""vLLM as the engine: a child process on loopback, asked over its OpenAI protocol."""

import asyncio
import hashlib
import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import httpx
import msgspec

from audition.base.errors import PlatformError, summary
from audition.base.polling import answers, wait_until
from audition.base.processes import LOOPBACK, bind_loopback, stop_tree
from audition.serving.completion import GREEDY_BELOW, Completion, CompletionRequest
from audition.serving.device_faults import device_fault
from audition.serving.posting import Poster
from audition.serving.spec import DEFAULT_BATCH_CANDIDATES, EngineSpec
from audition.serving.vllm_answers import failed, read_answer, read_stream
from audition.serving.vllm_artifact import VllmArtifact
from audition.serving.vllm_failures import cause_among, error_in, failed_start

T = TypeVar("T")

MODEL_NAME = "model"
# The metrics that move while it generates, and while it reads a long prompt.
_PROGRESS = ("vllm:generation_tokens_total", "vllm:prompt_tokens_total", "vllm:kv_cache_usage_perc")

ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": LOOPBACK,
    "VLLM_MAX_STOP_STRINGS": "256",  # It would refuse more than four.
    "VLLM_NO_USAGE_STATS": "1",
}


def command(spec: EngineSpec, artifact: VllmArtifact, port: int) -> list[str]:
    batch = spec.batch_candidates
    # It does not start without room for every candidate's state, which placement does not count.
    if artifact.is_recurrent:
        batch = spec.max_batch_candidates or DEFAULT_BATCH_CANDIDATES
    options = {
        "host": LOOPBACK,
        "port": port,
        "served-model-name": MODEL_NAME,
        "hf-overrides": json.dumps(artifact.config_changes),
        # Or the repo's generation_config.json would change the sampling defaults.
        "generation-config": "vllm",
        "max-model-len": artifact.tokens_within(spec.context_tokens),
        "max-num-seqs": batch,
    }
    if spec.placement:
        options["tensor-parallel-size"] = spec.placement.gpu_count
        options["gpu-memory-utilization"] = spec.placement.engine_share
    flags = (f"--{name}={value}" for name, value in options.items())
    # Prefix caching is what lets a request's candidates share their prompt's KV.
    switches = ("--enable-prefix-caching", "--disable-uvicorn-access-log")
    return ["vllm", "serve", str(artifact.folder), *flags, *switches]


def request_body(request: CompletionRequest) -> dict[str, Any]:
    params, seed, ending = request.params, request.seed, request.ending
    greedy = params.temperature < GREEDY_BELOW
    return {
        "model": MODEL_NAME,
        "prompt": list(request.prompt),  # As ids, so that BOS is added once.
        "n": 1 if greedy else params.best_of,
        "max_tokens": params.output_tokens,
        "temperature": 0 if greedy else params.temperature,
        "top_p": params.top_p,
        "top_k": min(params.top_k, 2**31 - 1),
        "min_p": params.min_p,
        "presence_penalty": params.presence_penalty,
        "frequency_penalty": params.frequency_penalty,
        "repetition_penalty": params.repetition_penalty,
        # Candidate n gets `seed + n`, so seeds 1 and 2 would share all but one candidate.
        "seed": None if seed is None else seed * 64 % 2**63,
        "stop": ending.certain_words,
        "skip_special_tokens": False,  # Or it would not see a stop word that is such a token.
        "stop_token_ids": sorted(ending.stop_ids),
        "cache_salt": hashlib.sha256(request.caller.encode()).hexdigest(),
        "logprobs": 0,
        "return_token_ids": True,
        "stream": request.on_tokens is not None,
    }


class VllmEngine:
    def __init__(self, spec: EngineSpec, artifact: VllmArtifact) -> None:
        """Start vLLM and wait until it has loaded the model. The deploy keeps the deadline."""
        self.artifact = artifact
        self._answers, self._computed, self._is_computing = 0, 0, False
        self._counts: list[str] = []
        self._errors: deque[str] = deque(maxlen=50)
        self._fault: str | None = None
        self._worker = ThreadPoolExecutor(1, "reward")
        with bind_loopback() as listener:
            port = listener.getsockname()[1]
        self.url = url = f"http://{LOOPBACK}:{port}"
        self._poster = Poster(f"{url}/v1/completions")
        self._metrics = httpx.Client(base_url=url, timeout=4, trust_env=False)
        self._child = _started(command(spec, artifact, port))
        self._relay = threading.Thread(target=self._relay_output, name="vllm", daemon=True)
        self._relay.start()
        # Sets `returncode`. Polling for it would cost each request a system call.
        threading.Thread(target=self._child.wait, name="vllm-end", daemon=True).start()
        wait_until(lambda: not self.alive or answers(f"{url}/health"), every=0.5)
        if not self.alive:
            raise failed_start(self.last_words())

    @property
    def alive(self) -> bool:
        return self._child.returncode is None and not self._fault

    def last_words(self) -> str:
        if self._fault:
            return f"The reward model's GPU has failed. {self._fault}"
        self._relay.join(2)
        return f"vLLM ended with status {self._child.returncode}. {cause_among(self._errors)}"

    async def progress(self) -> object:
        if self._is_computing:  # vLLM's own progress must not hide a reward model that has hung.
            return self._computed
        with suppress(httpx.HTTPError):
            text = (await asyncio.to_thread(self._metrics.get, "/metrics")).text
            self._counts = [line for line in text.splitlines() if line.startswith(_PROGRESS)]
        return self._computed, self._answers, self._counts

    async def complete(self, request: CompletionRequest) -> list[Completion]:
        body, ending = request_body(request), request.ending
        try:
            if request.on_tokens:
                async with self._poster.stream(msgspec.json.encode(body)) as response:
                    completions = [await read_stream(response, ending, request.on_tokens)]
                self._answers += 1
            else:
                response = await self._poster.post(msgspec.json.encode(body))
                self._answers += 1
                completions = read_answer(response, ending)
        except (httpx.HTTPError, msgspec.DecodeError, LookupError, ValueError) as error:
            raise failed(summary(error)) from None
        # It ignores fields that it does not know.
        if len(completions) != body["n"]:
            raise failed(f"it gave {len(completions)} candidates, not {body['n']}")
        return completions * (request.params.best_of // len(completions))

    async def compute(self, work: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._worker.submit(self._watching_the_device, work))

    def close(self) -> None:
        self._metrics.close()
        self._worker.shutdown(wait=False, cancel_futures=True)
        if self._child.returncode is None:
            stop_tree(self._child.pid)
        self._child.wait()

    def _watching_the_device(self, work: Callable[[], T]) -> T:
        """After an error, count as dead if the GPU is lost, so that the service is replaced."""
        self._is_computing = True
        try:
            return work()
        except Exception:
            self._fault = self._fault or device_fault()
            raise
        finally:
            self._computed, self._is_computing = self._computed + 1, False

    def _relay_output(self) -> None:
        assert self._child.stdout
        with self._child.stdout as lines:
            for line in lines:
                sys.stderr.write(line)
                if error := error_in(line):
                    self._errors.append(error)


def _started(arguments: list[str]) -> "subprocess.Popen[str]":
    # It has no use for the store's keys.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    try:
        return subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=inherited | ENVIRONMENT,
            errors="replace",
        )
    except FileNotFoundError:
        raise PlatformError(
            "engine_missing",
            "There is no `vllm` on the service's PATH.",
            "The operator should use the serving image, or set `engine: torch`.",
        ) from None
