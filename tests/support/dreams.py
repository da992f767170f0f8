"""What a trained Dreamer imagines."""

import torch

from greenroom.learner.algorithms.dreamer.agent import Dreamer
from greenroom.learner.config.resolve import resolve
from greenroom.learner.persistence.checkpoints import newest_checkpoint


@torch.no_grad()
def dreamt_chain(run_dir, steps=4, dreams=64):
    """The median reward and chance of going on at each step, from a run on `Chain` and its first observation alone."""
    checkpoint = newest_checkpoint(run_dir)
    dreamer = Dreamer(resolve(checkpoint.info.config).algorithm, checkpoint.info.spaces, torch.device("cpu"))
    dreamer.load_state_dict({name: torch.tensor(x) for name, x in checkpoint.part("algorithm").items()})
    policy, latents = dreamer.policy, dreamer.settings.latents
    start = policy({"obs0": torch.zeros(1, 1)}, torch.tensor([True]), policy.initial_state(1)).state["latent"]
    noise = torch.rand(steps, dreams, latents + 1, generator=torch.Generator().manual_seed(0))
    dream = dreamer.world.imagine(policy, start[:, : policy.model.size].expand(dreams, -1), *noise.split(latents, -1))
    return dream.reward.median(1).values.tolist(), dream.goes_on.median(1).values.tolist()
