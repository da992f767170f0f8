"""The types and limits that observation and action spaces share."""

from typing import Annotated, Any, Literal

from numpy.typing import NDArray
from pydantic import Field

Array = NDArray[Any]
Arrays = dict[str, Array]
Path = tuple[str | int, ...]
"""The keys and indexes that lead to a leaf of a Dict or Tuple."""

MAX_DEPTH = 8
MAX_LEAVES = 256
MAX_CHOICES = 100_000  # over all the parts of one discrete leaf or action
MAX_LEAF_SIZE = 1 << 24

Shape = Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_LEAF_SIZE)], ...], Field(max_length=6)]
DType = Literal["bool", "uint8", "int8", "int16", "int32", "int64", "float32"]
Counts = tuple[Annotated[int, Field(ge=1)], ...]
Starts = tuple[Annotated[int, Field(ge=-(2**62), le=2**62)], ...]


def path_label(root: str, path: Path) -> str:
    """A leaf as its user would write it: `observation['arm'][0]`."""
    return root + "".join(f"[{step!r}]" for step in path)


def check_choices(counts: tuple[int, ...], starts: tuple[int, ...], size: int) -> None:
    if not len(counts) == len(starts) == size:
        raise ValueError("it needs a count and a start for each element")
    if sum(counts) > MAX_CHOICES:
        raise ValueError(f"it has {sum(counts):,} choices, and the limit is {MAX_CHOICES:,}")


def choices_text(counts: tuple[int, ...], starts: tuple[int, ...]) -> str:
    offset = f" from {', '.join(map(str, starts))}" if any(starts) else ""
    return f"{'×'.join(map(str, counts))} choices{offset}"
