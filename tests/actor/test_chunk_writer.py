import numpy as np
import pytest

from greenroom.actor.chunk_writer import ChunkWriter
from greenroom.actor.envs.describe import describe
from greenroom.common.chunks import Layout, Window
from support.envs import Numbered

ENVS = 4


def random_layout(rng):
    length = int(rng.integers(2, 6))
    return Layout(
        spaces=describe(Numbered()),
        window=Window(length=length, period=int(rng.integers(1, length)), burn_in=int(rng.integers(3))),
        windows_per_column=int(rng.integers(1, 4)),
        frame_stack=int(rng.integers(1, 4)),
        state_size=2,
    )


def random_subset(rng, columns):
    """Often the first few as a range, which is the writer's fast path. Otherwise any of them, in any order."""
    count = int(rng.integers(1, len(columns) + 1))
    if rng.random() < 0.6 and columns[:count] == list(range(count)):
        return range(count)
    return rng.permutation(columns)[:count].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_columns_that_advance_at_their_own_pace_match_one_list_of_rows_per_env(seed):
    rng = np.random.default_rng(seed)
    layout = random_layout(rng)
    cells = layout.cells()
    observed = [name for name in cells if name not in ("action", "state")]

    def draw(names, count):
        shapes = {name: (count, *cells[name].shape) for name in names}
        return {x: rng.integers(2 if cells[x].dtype == "bool" else 99, size=shape) for x, shape in shapes.items()}

    def entry(values, place):
        return {name: array[place] for name, array in values.items()}

    first = draw(observed, ENVS)
    writer = ChunkWriter(layout, first)
    streams = [[entry(first, env) | {"last": True}] * (layout.overlap - 1) + [entry(first, env)] for env in range(ENVS)]
    compared = 0
    for _ in range(150):
        full = [env for env in range(ENVS) if len(streams[env]) == layout.rows]
        assert full == [env for env in range(ENVS) if writer.is_full(env)]
        if len(full) == ENVS or (full and rng.random() < 0.3):
            columns = random_subset(rng, full)
            chunk = writer.cut(columns)
            assert all(x.flags.c_contiguous and x.shape[1] == len(columns) for x in chunk.values())
            for place, env in enumerate(columns):
                for name, array in chunk.items():
                    rows = streams[env][layout.window_starts] if name == "state" else streams[env]
                    for found, row in zip(array[:, place], rows, strict=True):
                        assert name not in row or (found == row[name]).all()  # padding and the last row have no action
                streams[env] = streams[env][layout.stride :]
                compared += 1
            continue
        columns = random_subset(rng, [env for env in range(ENVS) if env not in full])
        decided, following = draw(["action", "state"], len(columns)), draw(observed, len(columns))
        writer.amend(decided, columns)
        for place, env in enumerate(columns):
            streams[env][-1] |= entry(decided, place)
            if rng.random() < 0.2:
                writer.end_episode(env)
                streams[env][-1]["last"] = True
            streams[env].append(entry(following, place))
        writer.append(following, columns)
    assert compared > ENVS
