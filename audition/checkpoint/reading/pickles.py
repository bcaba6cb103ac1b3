"""Lists the tensors in a `torch.save` file, with an unpickler that can build only their shapes.

`torch.load(weights_only=True)` runs no code either, but lets a pickle allocate any amount of
memory.
"""

import io
import pickle
import pickletools
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from audition.base.errors import AuditionError, RefusedError
from audition.checkpoint.reading.snapshot import corrupt
from audition.checkpoint.reading.source import ModelSource
from audition.checkpoint.recipe import SourceFile, SourceTensor

MAX_PICKLE_BYTES = 32_000_000

_STORAGE_DTYPES = {
    "DoubleStorage": "F64",
    "FloatStorage": "F32",
    "HalfStorage": "F16",
    "BFloat16Storage": "BF16",
    "LongStorage": "I64",
    "IntStorage": "I32",
    "ShortStorage": "I16",
    "CharStorage": "I8",
    "ByteStorage": "U8",
    "BoolStorage": "BOOL",
}
# Types that came after those, which are saved beside an untyped storage.
_NEWER_DTYPES = {"float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2"}
_PARAMETER_BUILDERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")


class _Shape(NamedTuple):
    shape: tuple[int, ...]
    dtype: str


def pickled_tensors(file: SourceFile, source: ModelSource, *, zipped: bool) -> list[SourceTensor]:
    stream = io.BufferedReader(_Ranges(file, source), buffer_size=16_384)
    try:
        state = _from_zip(stream, file) if zipped else _from_stream(stream, file)
        tensors = [
            SourceTensor(file=file.digest, key=key, shape=value.shape, dtype=value.dtype)
            for key, value in state.items()
            if isinstance(value, _Shape)
        ]
    except AuditionError:
        raise
    except Exception:
        # A damaged pickle can raise nearly anything.
        raise corrupt(file, "is cut off, or is not a PyTorch weights file") from None
    if len(tensors) != len(state):
        raise _unsafe(file, "holds more than a flat dictionary of tensors")
    return tensors


def _from_zip(stream: IO[bytes], file: SourceFile) -> Any:
    with zipfile.ZipFile(stream) as archive:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        with archive.open(name) as member:
            return _next_pickle(io.BytesIO(member.read(MAX_PICKLE_BYTES)), file)


def _from_stream(stream: IO[bytes], file: SourceFile) -> Any:
    """Read the format before PyTorch 1.6: three small pickles, then the one with the tensors."""
    return [_next_pickle(stream, file) for _ in range(4)][-1]


def _next_pickle(stream: IO[bytes], file: SourceFile) -> Any:
    """Check the opcodes of the pickle at the stream's position, then load it."""
    start = stream.tell()
    opcodes: Iterator[tuple[Any, Any, Any]] = pickletools.genops(stream)
    for count, (opcode, argument, _) in enumerate(opcodes):
        protocol = argument if opcode.name == "PROTO" else opcode.proto
        if protocol > 3:
            raise _unsafe(
                file, f"uses pickle protocol {protocol}, which PyTorch cannot load weights-only"
            )
        # The unpickler would allocate a memo as large as any index asks for.
        if opcode.name.endswith("PUT") and argument > count:
            raise pickle.UnpicklingError("A memo index is out of range.")
    length = stream.tell() - start
    stream.seek(start)
    return _ShapeUnpickler(io.BytesIO(stream.read(length)), file).load()


def _unsafe(file: SourceFile, reason: str) -> RefusedError:
    return RefusedError(
        "unsafe_pickle",
        f"{file.name} in {file.location} {reason}.",
        "Save the model with `save_pretrained`, which writes safetensors, and upload that.",
    )


class _ShapeUnpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], file: SourceFile) -> None:
        super().__init__(stream)
        self._source_file = file

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda dtype, offset, shape, *_: _Shape(tuple(shape), dtype)
        if module == "torch" and name in _NEWER_DTYPES:
            return _NEWER_DTYPES[name]
        if (module, name) in (("torch.storage", "UntypedStorage"), ("torch", "Tensor")):
            return None
        if (module, name) == ("torch._utils", "_rebuild_tensor_v3"):
            return lambda _, offset, shape, *rest: _Shape(tuple(shape), rest[3])
        # With the attributes that trainers such as DeepSpeed leave on a tensor.
        if module == "torch._utils" and name in _PARAMETER_BUILDERS:
            return lambda tensor, *_: tensor
        if (module, name) == ("torch._tensor", "_rebuild_from_type_v2"):
            return lambda build, kind, arguments, attributes: build(*arguments)
        wanted = f"{module}.{name}"
        reason = f"is a pickle that wants to run {wanted!r:.100}, and only plain tensors are loaded"
        raise _unsafe(self._source_file, reason)

    def persistent_load(self, saved: Any) -> Any:
        return saved[1]  # ("storage", its type, …), and the type is a dtype's name by now.


class _Ranges(io.RawIOBase):
    """A source's file as a seekable stream that reads no more than a header's worth."""

    def __init__(self, file: SourceFile, source: ModelSource) -> None:
        self._file, self._source = file, source
        self._position, self._allowance = 0, MAX_PICKLE_BYTES

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, (0, self._position, self._file.size)[whence] + offset)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._source.read(self._file, self._position, min(len(buffer), self._allowance))
        buffer[: len(data)] = data
        self._position += len(data)
        self._allowance -= len(data)
        return len(data)
