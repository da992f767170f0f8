"""`Adam` against torch's own, whatever a user's network does with its parameters, and target networks."""

import copy

import pytest
import torch
from torch import nn

from greenroom.common.policies.nn.layers import MLP
from greenroom.common.policies.spec import NetworkSpec
from greenroom.learner.algorithms.optimize import Adam, Target
from greenroom.learner.compiling.tracing import state_blocks, trace
from support.cases import CASES, build

RATE = torch.tensor(0.05)
X = torch.linspace(-1, 2, 21).view(7, 3)


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 3), nn.Tanh(), nn.Linear(3, 1))


def loss_of(module):
    return (module(X) - 1).square().mean()


def reference_step(optimizer, module):
    module.zero_grad()
    loss_of(module).backward()
    optimizer.step()


@pytest.mark.parametrize("case", CASES)
def test_every_trained_parameter_starts_on_a_16_byte_boundary(case):
    assert {x.data_ptr() % 16 for x in build(case).algorithm.parameters() if x.requires_grad} == {0}


def test_two_adams_that_share_a_layer_both_train_it():
    ours, theirs = network(), network()
    adams = [Adam(part.parameters()) for part in (ours[:3], ours[2:])]
    references = [torch.optim.Adam(part.parameters(), RATE) for part in (theirs[:3], theirs[2:])]
    for _ in range(3):
        for adam, reference in zip(adams, references, strict=True):
            adam.step(loss_of(ours), RATE)
            reference_step(reference, theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_two_adams_that_share_every_layer_can_be_traced():
    def agent():
        net = network()
        return nn.ModuleDict({"net": net, "one": Adam(net.parameters()), "two": Adam(net.parameters())})

    def update(on, batch):
        return {name: on[name].step(loss_of(on["net"]), batch["rate"]) for name in ("one", "two")}

    traced_on, replayed, eager = agent(), agent(), agent()
    graph, used, _ = trace(traced_on, lambda batch: update(traced_on, batch), {"rate": RATE})
    for _ in range(2):
        with torch.no_grad():
            graph(*(state_blocks(replayed)[index] for index in used), RATE)
        update(eager, {"rate": RATE})
    torch.testing.assert_close(replayed.state_dict(), eager.state_dict())


def test_a_parameter_that_is_moved_to_other_memory_keeps_training():
    """As cuDNN's `flatten_parameters()` does, at every call."""
    ours, theirs = network(), network()
    adam, reference = Adam(ours.parameters()), torch.optim.Adam(theirs.parameters(), RATE)
    for _ in range(3):
        with torch.no_grad():
            ours[2].weight.set_(ours[2].weight.clone())
        adam.step(loss_of(ours), RATE)
        reference_step(reference, theirs)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.filterwarnings("ignore:.*weight_norm. is deprecated")
@pytest.mark.parametrize("weight_norm", [nn.utils.weight_norm, nn.utils.parametrizations.weight_norm])
def test_a_dense_layer_with_weight_norm_trains_and_its_target_follows(weight_norm):
    torch.manual_seed(0)
    mlp = MLP(3, [5], NetworkSpec(activation="tanh"), outputs=1)
    weight_norm(mlp.dense0)
    target, adam, before = Target(mlp), Adam(mlp.parameters()), copy.deepcopy(mlp.state_dict())
    for _ in range(60):
        adam.step(loss_of(mlp), RATE)
    assert loss_of(mlp) < 0.01 < loss_of(target.module)
    assert not any(torch.equal(x, before[name]) for name, x in mlp.state_dict().items())
    target.follow(1.0)
    torch.testing.assert_close(target.module(X), mlp(X))


@pytest.mark.parametrize("tau", [0.25, torch.tensor(0.25)])
def test_a_target_follows_buffers_as_it_does_parameters(tau):
    online = nn.BatchNorm1d(2)
    online.register_buffer("mask", torch.tensor([0, -torch.inf]))
    target = Target(online)
    with torch.no_grad():
        for tensor in (online.bias, online.running_mean, online.num_batches_tracked):
            tensor += 8
    target.follow(tau)
    assert target.module.bias.tolist() == target.module.running_mean.tolist() == [2, 2]
    assert target.module.num_batches_tracked == 8
    assert target.module.mask.tolist() == [0, -torch.inf]
