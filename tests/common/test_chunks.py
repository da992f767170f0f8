import numpy as np
import pytest

from greenroom.common.chunks import ChunkReader
from greenroom.common.errors import MalformedError
from support.envs import Masked
from support.rig import Rig, small


@pytest.fixture(scope="module")
def rig():
    return Rig(Masked, "dqn", **small("dqn"))


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("obs0", lambda x: x[1:], "obs0 has .* bytes instead of"),
        ("obs0", lambda x: x * np.nan, "obs0 holds NaN"),
        ("reward", lambda x: x + np.inf, "reward holds NaN or infinity"),
        ("action", lambda x: x + 4, "not among the env's choices"),
        ("action", lambda x: x - 4, "not among the env's choices"),
        ("last", lambda x: x.view(np.uint8) + 2, "other than 0 and 1"),
        ("first", np.logical_not, "contradict"),
        ("terminal", np.ones_like, "contradict"),
        ("mask", np.zeros_like, "allows no action"),
    ],
)
def test_a_chunk_that_would_harm_training_is_refused(rig, name, spoil, message):
    chunk = rig.collect()
    frames = [array.tobytes() for array in (chunk | {name: spoil(chunk[name])}).values()]
    with pytest.raises(MalformedError, match=message):
        ChunkReader(rig.layout)(frames, 2)


def test_a_chunk_with_a_frame_missing_is_refused(rig):
    with pytest.raises(MalformedError, match="arrays instead of"):
        ChunkReader(rig.layout)([array.tobytes() for array in rig.collect().values()][1:], 2)
