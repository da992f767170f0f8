"""From recorded observations to what a network reads. Nothing here is trained by gradient."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from greenroom.common.policies.spec import NetworkSpec, image_sides, is_large_image
from greenroom.common.spaces import Leaf, Spaces

Tensors = dict[str, Tensor]

CLIP_STANDARD_DEVIATIONS = 10.0
SHRUNK_SIDE = 128
BAND_HEIGHT = 16  # rows of a shrunk image that are made at a time, which bounds the floats in between


class Flat(nn.Module):
    """`[..., (stack,) *shape]` values of one leaf as `[..., features]` floats."""

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__()
        self.rank = len(leaf.shape) + (stack > 1)
        self.shape: tuple[int, ...] = (stack * leaf.size,)

    def forward(self, x: Tensor) -> Tensor:
        if self.rank != 1:
            x = x.flatten(-self.rank) if self.rank else x.unsqueeze(-1)
        return x if x.dtype is torch.float32 else x.float()


class Normalizer(Flat):
    """Standardises by statistics that the learner keeps current, and that travel in every snapshot."""

    mean: Tensor
    inverse_std: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__(leaf, stack)
        self.register_buffer("mean", torch.zeros(leaf.shape))
        self.register_buffer("inverse_std", torch.ones(leaf.shape))

    def forward(self, x: Tensor) -> Tensor:
        x = ((x if x.dtype is torch.float32 else x.float()) - self.mean).mul_(self.inverse_std)
        return super().forward(x.clamp_(-CLIP_STANDARD_DEVIATIONS, CLIP_STANDARD_DEVIATIONS))


class OneHot(Flat):
    element: Tensor
    choice: Tensor

    def __init__(self, leaf: Leaf, stack: int) -> None:
        super().__init__(leaf, stack)
        counts, starts = leaf.counts * stack, leaf.starts * stack
        self.shape = (sum(counts),)
        choice = np.concatenate([start + np.arange(count) for start, count in zip(starts, counts, strict=True)])
        self.register_buffer("element", torch.tensor(np.repeat(np.arange(len(counts)), counts)), persistent=False)
        self.register_buffer("choice", torch.tensor(choice), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        x = x.flatten(-self.rank) if self.rank else x.unsqueeze(-1)
        return (x.index_select(-1, self.element) == self.choice).float()


class Pixels(nn.Module):
    """Images in any layout as `[..., stack × channels, height, width]` floats in [0, 1]."""

    def __init__(self, leaf: Leaf, stack: int, shrink: bool) -> None:
        super().__init__()
        self.leaf, self.stack = leaf, stack
        sides = image_sides(leaf)
        self.block = [math.ceil(side / SHRUNK_SIDE) for side in sides] if shrink and is_large_image(leaf) else [1, 1]
        """The height and width of the pixels that are averaged into one."""
        channels = leaf.size // math.prod(sides)
        self.shape = (stack * channels, *(math.ceil(side / n) for side, n in zip(sides, self.block, strict=True)))

    def forward(self, x: Tensor) -> Tensor:
        if self.leaf.channels == "none":
            x = x.unsqueeze(-3)
        elif self.leaf.channels == "last" and self.leaf.shape[-1] == 1:  # the ONNX exporter misjudges it if moved
            x = x.squeeze(-1).unsqueeze(-3)
        elif self.leaf.channels == "last":
            x = x.movedim(-1, -3)
        elif self.leaf.channels == "stacked":
            x = x.movedim(-1, -3).flatten(-4, -3)
        if self.stack > 1:
            x = x.flatten(-4, -3)
        if self.block != [1, 1]:
            return self._block_sums(x) * (1.0 / self.leaf.brightest / math.prod(self.block))
        return x.to(torch.float32, copy=True).mul_(1.0 / self.leaf.brightest)  # one copy, whatever the default dtype

    def _block_sums(self, x: Tensor) -> Tensor:
        """Pooling would first turn the whole batch into floats. Blocks that pass an edge are filled with black."""
        rows, columns = self.block
        height, width = image_sides(self.leaf)
        if height % rows or width % columns:
            x = functional.pad(x, (0, -width % columns, 0, -height % rows))
        sums = []
        for band in x.split(rows * BAND_HEIGHT, -2):
            strips = band[..., ::rows, :].to(torch.float32, copy=True)
            for row in range(1, rows):
                strips += band[..., row::rows, :]
            sums.append(sum((strips[..., column::columns] for column in range(1, columns)), strips[..., ::columns]))
        return torch.cat(sums, -2)


class Preprocessor(nn.Module):
    """Every leaf of an observation as floats, under its path: `arm.0`, or `observation` if it is not nested."""

    def __init__(self, spaces: Spaces, spec: NetworkSpec) -> None:
        super().__init__()
        self.steps: list[tuple[str, str, Flat | Pixels]] = []
        self.shapes: dict[str, tuple[int, ...]] = {}
        for name, leaf in spaces.observations.items():
            vector = Normalizer if spec.normalize_observations else Flat
            flat = {"vector": vector, "categorical": OneHot}.get(leaf.kind, Flat)
            stack = spec.frame_stack
            step = Pixels(leaf, stack, spec.shrink_large_images) if leaf.kind == "image" else flat(leaf, stack)
            key = ".".join(map(str, leaf.path)) or "observation"
            key = leaf.label if key in self.shapes else key
            self.add_module(name, step)
            self.steps.append((name, key, step))
            self.shapes[key] = step.shape

    def forward(self, observation: Tensors) -> Tensors:
        return {key: step.forward(observation[name]) for name, key, step in self.steps}

    def normalizers(self) -> dict[str, Normalizer]:
        return {name: step for name, _, step in self.steps if isinstance(step, Normalizer)}
