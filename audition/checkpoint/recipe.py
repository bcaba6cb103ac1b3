"""The plan for one artifact: which files to fetch, and how each stored tensor is made."""

import hashlib
import json
import math
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT_VERSION = 1

Role = Literal["model", "reward"]

DTYPE_BYTES = {
    **dict.fromkeys(("F64", "I64", "U64"), 8),
    **dict.fromkeys(("F32", "I32", "U32"), 4),
    **dict.fromkeys(("F16", "BF16", "I16", "U16"), 2),
}
FLOAT_DTYPES = ("F64", "F32", "F16", "BF16")


class Plain(BaseModel):
    """An immutable pydantic model."""

    model_config = ConfigDict(frozen=True)


class SourceFile(Plain):
    location: str
    commit: str
    name: str
    size: int
    digest: str
    """`sha256:…`, or `git:…` for a small file that the Hub knows only by its blob id."""


class Cut(Plain):
    """One expert's matrix in a 3D tensor: a `part` of the rows of `tensor[index]`."""

    index: int
    part: int
    parts: int
    transposed: bool
    """Whether `tensor[index]` is transposed before its rows are split."""


class SourceTensor(Plain):
    """A tensor in a source file. `file` is that file's digest."""

    file: str
    key: str
    shape: tuple[int, ...]
    dtype: str
    cut: Cut | None = None
    """The part that is meant, if not the whole tensor. `shape` is then the part's."""


class LoraUpdate(Plain):
    """A low-rank update to add: `scale * b @ a`, transposed where the weight is."""

    a: SourceTensor
    b: SourceTensor
    scale: float
    transposed: bool
    magnitude: SourceTensor | None = None


class Repack(Plain):
    """The tensors of a GPTQ or AWQ layer other than its packed weight."""

    scales: SourceTensor
    zeros: SourceTensor | None
    """The zero points of a symmetric layer, which are checked and not stored."""
    group_index: SourceTensor | None
    zero_offset: int
    blank_bias: SourceTensor | None = None
    interleaved: bool = False
    """True for AWQ, whose word holds eight outputs, the even ones first. GPTQ's holds inputs."""


class ZeroPoints(Plain):
    """How the source packs an asymmetric layer's zero points. Each has `offset` subtracted."""

    bits: int
    offset: int
    interleaved: bool


class Planned(Plain):
    """A tensor of the artifact, and how it is made from the source's."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    source: SourceTensor
    parameter: str | None = None
    """Its name in the model, if that differs from `name`."""
    lora: LoraUpdate | None = None
    repack: Repack | None = None
    zero_points: ZeroPoints | None = None
    quantize: bool = False

    @classmethod
    def copy_of(cls, stored: SourceTensor, name: str | None = None) -> "Planned":
        return cls(name=name or stored.key, shape=stored.shape, dtype=stored.dtype, source=stored)

    @property
    def loads_as(self) -> str:
        """The tensor's name in the loaded model."""
        return self.parameter or self.name

    @property
    def is_copy(self) -> bool:
        """Whether it is stored just as the source has it."""
        is_changed = self.quantize or self.lora or self.repack or self.zero_points
        return not is_changed and (self.dtype, self.shape) == (self.source.dtype, self.source.shape)

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def parts(self) -> Iterator[SourceTensor]:
        """Yield every source tensor that this one is made from."""
        yield self.source
        for extra in filter(None, (self.lora, self.repack)):
            yield from (value for _, value in extra if isinstance(value, SourceTensor))


class Scheme(Plain):
    """A quantization to integers, with a scale for each group, or each row if there are none."""

    bits: int
    group_size: int | None
    calibrated: bool = False

    def stored_bytes(self, tensor: Planned) -> int:
        if not (tensor.quantize or tensor.repack):
            return tensor.count * DTYPE_BYTES.get(tensor.dtype, 1)
        scales = tensor.count // (self.group_size or tensor.shape[1])
        return tensor.count * self.bits // 8 + scales * DTYPE_BYTES[tensor.dtype]


UNQUANTIZED = Scheme(bits=0, group_size=None)


class Shard(Plain):
    name: str
    tensors: list[Planned]

    def needs(self) -> list[str]:
        """Return the digests of the source files that this shard is made from."""
        return list(dict.fromkeys(part.file for tensor in self.tensors for part in tensor.parts()))


class Recipe(Plain):
    """Everything that decides an artifact's content. Preflight makes it; conversion follows it."""

    role: Role
    side_files: list[SourceFile]
    weight_files: list[SourceFile]
    config: dict[str, Any]
    """The source model's config, after repairs."""
    quantization_config: dict[str, Any] | None
    scheme: Scheme
    shards: list[Shard]
    tokenizer_changes: dict[str, Any] = Field(default_factory=dict)
    calibration: list[str] = Field(default_factory=list)
    calibration_tokens: int = 0
    layout: str | None = None
    """A hash of the tensors' names and treatment, where some are left out, renamed or experts."""

    @property
    def files(self) -> list[SourceFile]:
        return [*self.side_files, *self.weight_files]

    @property
    def tensors(self) -> list[Planned]:
        return [tensor for shard in self.shards for tensor in shard.tensors]

    @property
    def quantizes(self) -> bool:
        return any(tensor.quantize for tensor in self.tensors)

    @property
    def download_bytes(self) -> int:
        return sum(file.size for file in self.files)

    @property
    def stored_bytes(self) -> int:
        weights = sum(map(self.scheme.stored_bytes, self.tensors))
        return weights + sum(file.size for file in self.side_files)

    @property
    def key(self) -> str:
        """A hash of all that decides the artifact's bytes, and of nothing else."""
        identity: dict[str, Any] = {
            "format": FORMAT_VERSION,
            "role": self.role,
            "files": sorted((file.name, file.digest) for file in self.files),
            "repairs": [self.config, self.tokenizer_changes],
            "scheme": [self.scheme.bits, self.scheme.group_size, self.scheme.calibrated],
            "calibration": [self.calibration, self.calibration_tokens],
            **({"layout": self.layout} if self.layout else {}),
        }
        if self.quantization_config and not self.quantizes:  # The scheme does not say all of it.
            identity["kept"] = self.quantization_config
        return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:32]
