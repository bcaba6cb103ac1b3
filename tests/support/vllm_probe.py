"""Asks vLLM's own parser, request model and weight loader, without serving anything.

It runs in vLLM's environment, and imports nothing of Audition. Each line of its input is a call,
as JSON, and it writes each answer as a line to the descriptor that its argument names.
"""

import json
import os
import re
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

import torch
import vllm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from vllm.config import set_current_vllm_config
from vllm.distributed import (
    destroy_model_parallel,
    ensure_model_parallel_initialized,
    init_distributed_environment,
)
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.cli_args import make_arg_parser, validate_parsed_serve_args
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.model_executor.model_loader import get_model_loader
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.utils.torch_utils import set_default_torch_dtype

SCHEMES = "vllm.model_executor.layers.quantization.compressed_tensors"
# No weight has this value, so a parameter that still holds it was not filled.
BLANK = {True: torch.inf, False: 113}


def version():
    return vllm.__version__


def unknown_variables(names):
    return [name for name in names if name not in vllm.envs.environment_variables]


def parse(command):
    """The settings that `vllm serve` makes of a command."""
    return vars(_arguments(command))


def sampling(command, body):
    """The fields that vLLM would ignore in a request, and the settings that it samples with."""
    request = CompletionRequest.model_validate(body)
    params = request.to_sampling_params(request.max_tokens, {})
    params.verify(_engine_arguments(command).create_model_config(), None, None, None)
    settings = {name: getattr(params, name) for name in params.__struct_fields__}
    return {"unknown": sorted(request.model_extra), **settings}


def load(command):
    """Build the model that the command would serve, and load its weights into it."""
    config = _engine_arguments(command).create_engine_config()
    with set_current_vllm_config(config), set_default_torch_dtype(config.model_config.dtype):
        _join_a_group_of_one()
        with _without_kernels():
            model = initialize_model(config)
        # The attention's scales are no part of a checkpoint that leaves the cache in 16 bits.
        wanted = {n: p for n, p in model.named_parameters() if not _is_cache_scale(n)}
        for parameter in wanted.values():
            parameter.data.fill_(BLANK[parameter.is_floating_point()])
        loader = get_model_loader(config.load_config)
        stored = {n: t.clone() for n, t in loader.get_all_weights(config.model_config, model)}
        with Reads() as reads:
            model.load_weights(iter(stored.items()))
    ropes = [len(table) for name, table in model.named_buffers() if name.endswith("cos_sin_cache")]
    return {
        "runner": config.model_config.runner_type,
        "model": type(model).__name__,
        "rope_positions": min(ropes, default=None),
        "packed": sum(name.endswith("_packed") for name in wanted),
        "unread": [name for name, t in stored.items() if _address(t) not in reads.addresses],
        "unfilled": [
            name for name, p in wanted.items() if (p.data == BLANK[p.is_floating_point()]).any()
        ],
    }


class Reads(TorchDispatchMode):
    """Notes which tensors' values are used. A loader may skip a name and say nothing."""

    def __init__(self):
        super().__init__()
        self.addresses = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if not func.is_view:
            self.addresses |= {_address(t) for t in tree_leaves(args) if torch.is_tensor(t)}
        return func(*args, **kwargs or {})


def _address(tensor):
    return tensor.untyped_storage().data_ptr()


def _is_cache_scale(name):
    return re.search(r"\.(q|k|v|prob)_(scale|zero_point)$", name)


def _without_kernels():
    """Skip the choice of a kernel for packed weights, which most CPUs lack. Loading uses none."""
    kernel = mock.Mock(__name__="none")
    patches = ExitStack()
    linear = f"{SCHEMES}.schemes.compressed_tensors_wNa16.choose_mp_linear_kernel"
    patches.enter_context(mock.patch(linear, return_value=kernel))
    experts = f"{SCHEMES}.compressed_tensors_moe.compressed_tensors_moe_wna16"
    patches.enter_context(
        mock.patch(f"{experts}.select_wna16_moe_backend", return_value=(None, kernel))
    )
    return patches


@cache
def _parser():
    return make_arg_parser(FlexibleArgumentParser())


def _arguments(command):
    assert command[:2] == ["vllm", "serve"]
    arguments, unknown = _parser().parse_known_args(command[2:])
    # It would take any abbreviation, which a later release could make ambiguous.
    flags = [each.partition("=")[0] for each in command if each.startswith("--")]
    if unknown := unknown or [f for f in flags if f not in _parser()._option_string_actions]:
        raise ValueError(f"unknown flags: {unknown}")
    validate_parsed_serve_args(arguments)
    arguments.model = arguments.model_tag
    return arguments


def _engine_arguments(command):
    return AsyncEngineArgs.from_cli_args(_arguments(command))


def _join_a_group_of_one():
    if not torch.distributed.is_initialized():
        init_distributed_environment(1, 0, Path("group").resolve().as_uri(), 0, "gloo")
    destroy_model_parallel()  # A mixture of experts needs one more group.
    ensure_model_parallel_initialized(1, 1)


if __name__ == "__main__":
    # It would start a Python for each class that it looks at, to keep CUDA out of this one.
    mock.patch("vllm.model_executor.models.registry._run_in_subprocess", lambda f: f()).start()
    with os.fdopen(int(sys.argv[1]), "w", buffering=1) as answers:
        for line in sys.stdin:
            name, *arguments = json.loads(line)
            try:
                answer = {"value": globals()[name](*arguments)}
            except (Exception, SystemExit) as error:
                answer = {"error": f"{type(error).__name__}: {error}"}
            print(json.dumps(answer, default=str), file=answers)
