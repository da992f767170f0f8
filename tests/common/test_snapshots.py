import json

import numpy as np
import pytest
import safetensors.numpy
import torch

from greenroom.common.errors import MalformedError
from greenroom.common.policies.nn.layers import Dense
from greenroom.common.rpc.protocol import PART_BYTES, Published, assemble
from greenroom.common.snapshots import Snapshot, state_dict_cpu
from greenroom.proto.control_pb2 import SnapshotPart
from support.envs import Sampled
from support.rig import Rig, small


def test_a_snapshot_is_a_contiguous_copy():
    module = torch.nn.Module()
    module.weight = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3).T)
    weights = state_dict_cpu(module)
    module.weight.data.zero_()
    assert safetensors.numpy.load(safetensors.numpy.save(weights))["weight"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_large_snapshots_travel_in_parts_under_a_checksum():
    first, second = (
        Published("run", version, np.random.default_rng(version).bytes(5 * PART_BYTES + 3)) for version in (1, 2)
    )
    parts = [SnapshotPart.FromString(part) for part in first.parts + second.parts]
    assert len(parts) == 12
    assert list(assemble(parts)) == [first, second]
    parts[2].data = bytes(PART_BYTES)
    with pytest.raises(MalformedError, match="checksum"):
        list(assemble(parts))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "cut short"),
        (b"\x80\x04 a pickle", "no safetensors file"),
        (safetensors.numpy.save({}), "not a greenroom policy"),
        (safetensors.numpy.save({"x": np.zeros(1)}, {"greenroom_policy": "2"}), "format 2, and this greenroom reads 1"),
        (safetensors.numpy.save({"x": np.zeros(1)}, {"greenroom_policy": "1", "info": "{}"}), "checksum"),
    ],
)
def test_bytes_that_are_no_snapshot_are_refused(data, message):
    with pytest.raises(MalformedError, match=message):
        Snapshot.decode(data)


def test_each_initialisation_has_the_property_that_it_is_named_for():
    torch.manual_seed(0)
    weights = {
        init: Dense(400, 100, init).weight.detach() for init in ("fan_in", "orthogonal", "xavier", "normalized_rows")
    }
    assert weights["fan_in"].abs().max().item() == pytest.approx(400**-0.5, rel=0.01)
    assert weights["xavier"].var().item() == pytest.approx(2 / 500, rel=0.05)
    torch.testing.assert_close(weights["orthogonal"] @ weights["orthogonal"].T, 2 * torch.eye(100), atol=1e-4, rtol=0)
    torch.testing.assert_close(weights["normalized_rows"].norm(dim=1), torch.ones(100))
    assert Dense(400, 100, "normalized_rows", output_gain=0.01).weight.norm(dim=1)[0].item() == pytest.approx(0.01)


class Closure(torch.nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.layer = torch.nn.Linear(5, 4)
        self.forward = lambda leaves: self.layer(leaves["observation"])


def test_a_policy_built_like_another_uses_none_of_its_weights():
    for settings in ({}, {"encoder": f"{__file__}:Closure"}):
        rig, row = Rig(Sampled, "ppo", **small("ppo", **settings)), {"observation": torch.ones(1, 5)}
        pattern = Snapshot.decode(rig.publisher.latest.data).build()
        later = Snapshot.decode(rig.run().publisher.publish().data)
        outputs = [policy.network.forward(row) for policy in (later.build_like(pattern), later.build(), pattern)]
        assert torch.equal(outputs[0], outputs[1])
        assert not torch.equal(outputs[0], outputs[2])


def test_fields_that_the_first_release_lacks_are_written_only_when_they_are_used():
    info = Rig(Sampled, "dqn", hidden=[4]).publisher.info
    later = {"eval_env_args": {"fee": float("inf")}, "wrappers": [{"name": "a:B"}], "images": ("eye",)}
    assert later.keys().isdisjoint(json.loads(info.model_dump_json()))
    used = info.model_copy(update=later | {"env_args": {"limit": float("inf")}})
    assert type(info).parse(used.model_dump_json()) == used
