"""Policy files and checkpoints are safetensors, with a format version, a JSON description and a checksum."""

import json
import zlib
from dataclasses import dataclass
from typing import Generic, TypeVar

import safetensors
import safetensors.numpy

from greenroom.common.errors import MalformedError, NewerFormatError, printable
from greenroom.common.record import Record
from greenroom.common.spaces import Arrays

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class Container(Generic[R]):
    kind: str
    version: int
    info_type: type[R]

    def pack(self, info: R, arrays: Arrays) -> bytes:
        """The arrays must be contiguous. Fields marked `exclude` go under `more`, which older readers ignore."""
        text = info.model_dump_json()
        metadata = {f"greenroom_{self.kind}": str(self.version), "info": text, "crc32": _checksum(text, arrays)}
        fields = self.info_type.model_fields
        if more := {key: x for key, x in info if fields[key].exclude and x != fields[key].default}:
            metadata["more"] = json.dumps(more)
        return safetensors.numpy.save(arrays, metadata)

    def unpack(self, data: bytes) -> tuple[R, Arrays]:
        try:
            arrays = safetensors.numpy.load(data)
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise MalformedError(f"it is cut short or is no safetensors file ({printable(str(error))})") from None
        # The library reads metadata from paths only. It has just checked this header.
        metadata = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")]).get("__metadata__") or {}
        version, text = metadata.get(f"greenroom_{self.kind}"), metadata.get("info", "")
        if version is None:
            raise MalformedError(f"it is a safetensors file, but not a greenroom {self.kind}")
        if version != str(self.version):
            raise NewerFormatError(self.kind, version, self.version)
        if metadata.get("crc32") != _checksum(text, arrays):
            raise MalformedError("it does not match its checksum")
        if "more" in metadata:
            text = f"{text.removesuffix('}')},{metadata['more'].removeprefix('{')}"
        return self.info_type.parse(text), arrays


def _checksum(text: str, arrays: Arrays) -> str:
    total = zlib.crc32(text.encode())
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(array.data, zlib.crc32(f"{name}{array.dtype.str}{array.shape}".encode(), total))
    return f"{total:08x}"
