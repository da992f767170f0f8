"""Open-loop predictions of the world model beside the real frames, for TensorBoard."""

import torch
from torch.nn import functional

from greenroom.common.policies.latent import LatentPolicy
from greenroom.common.policies.preprocessing import Tensors
from greenroom.common.spaces import Arrays
from greenroom.learner.algorithms.dreamer.world import World

SEQUENCES = 4
SEEN_ROWS = 2
MOST_ROWS = 16
SMALLEST_SIDE = 40


def open_loop_pictures(policy: LatentPolicy, world: World, batch: Tensors) -> Arrays:
    """For each image, `[height, width, 3]` bytes: pairs of rows, real above imagined, with time running to the right.

    The model sees two frames, and then only the actions. Frames after an episode's end are left grey.
    """
    is_over = batch["first"][1:].cumsum(0) > 0
    chosen = is_over.sum(0).argsort()[:SEQUENCES]
    rows = min(MOST_ROWS, len(is_over) + 1)
    states = world.predict(policy, batch, SEEN_ROWS)[:rows, chosen]
    real = policy.preprocess.forward(batch)
    pictures = {}
    for key, decoder in world.decoder.images.items():
        frames = torch.stack([real[key][:rows, chosen], decoder.forward(states)], 2)  # [T, B, 2, C, H, W]
        frames[1:][is_over[: rows - 1, chosen]] = 0.5
        frames = frames[:, :, :, -3:] if frames.shape[3] % 3 == 0 else frames[:, :, :, -1:].repeat_interleave(3, 3)
        zoom = max(1, SMALLEST_SIDE // max(frames.shape[-2:]))
        frames = functional.pad(frames.repeat_interleave(zoom, -1).repeat_interleave(zoom, -2), [1] * 4, value=0.5)
        sheet = frames.permute(1, 2, 4, 0, 5, 3).flatten(0, 2).flatten(1, 2)
        pictures[f"open_loop/{key}"] = (255 * sheet.clamp(0, 1)).byte().cpu().numpy()
    return pictures
