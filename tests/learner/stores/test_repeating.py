"""`deterministic=true` with prioritized replay."""

from safetensors.torch import load_file

import greenroom
from greenroom.learner.config.resolve import resolve
from support.rig import changed, small


def test_prioritized_replay_repeats_bit_for_bit_and_across_a_resume():
    def states(folder, **settings):
        settings = small("dqn", replay_capacity=120, eval_every_steps=0, deterministic=True, **settings)
        run = greenroom.train("CartPole-v1", "dqn", run_dir=folder, quiet=True, **settings)
        first = load_file(run.dir / "last.safetensors")
        run = greenroom.train("CartPole-v1", run_dir=folder, resume=True, steps=400, quiet=True)
        return first, load_file(run.dir / "last.safetensors")

    one, again, uniform = states("one", prioritized=True), states("again", prioritized=True), states("uniform")
    assert not any(map(changed, one, again))
    assert changed(*one)
    assert all(map(changed, one, uniform))


def test_deterministic_alone_keeps_uniform_replay():
    assert not resolve({"env": "CartPole-v1", "algo": "dqn", "seed": 1, "deterministic": True}).algorithm.prioritized
