"""The acting loop: one credit in, one chunk out."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from greenroom.actor.chunk_writer import ChunkWriter
from greenroom.actor.envs.separate import Episode, SeparateEnvs
from greenroom.actor.envs.vector import VectorEnvs
from greenroom.common.chunks import Layout
from greenroom.common.errors import printable
from greenroom.common.policies.base import Exploration, Policy
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH, MAX_INFO_KEY_LENGTH, MAX_INFO_KEYS
from greenroom.common.spaces import Arrays
from greenroom.common.system.stopwatch import Stopwatch
from greenroom.proto import data_pb2 as data


def tally(episodes: Iterable[Episode]) -> data.Episodes:
    totals = data.Episodes()
    for episode in episodes:
        totals.count += 1
        totals.return_sum += episode.score
        totals.length_sum += episode.length
        for name, value in episode.info.items():
            key = name[:MAX_INFO_KEY_LENGTH].encode(errors="replace").decode()
            if key in totals.info or len(totals.info) < MAX_INFO_KEYS:
                totals.info[key].count += 1
                totals.info[key].sum += value
    return totals


class Collector:
    """Runs the policy in a started group of envs. `check_in` is called at every row, and raises to give up."""

    def __init__(
        self,
        group: SeparateEnvs | VectorEnvs,
        policy: Policy,
        layout: Layout,
        seed: int,
        check_in: Callable[[], None] = lambda: None,
    ) -> None:
        self._group, self._policy, self._layout, self._check_in = group, policy, layout, check_in
        self.stopwatch = Stopwatch("link")
        self._writer = ChunkWriter(layout, group.row)
        self._state = policy.initial_state(len(group))
        self._generator = torch.Generator().manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._rungs = np.array([self._rung() for _ in range(len(group))], np.float32)

    @torch.inference_mode()
    def collect(self, credit: data.Credit) -> tuple[data.Header, Arrays]:
        group, writer, columns = self._group, self._writer, credit.columns
        row = {name: tensor[:columns] for name, tensor in group.tensors.items()}
        state = {name: tensor[:columns] for name, tensor in self._state.items()}
        epsilon = np.maximum(self._rungs[:columns] * credit.ladder, credit.epsilon)
        exploration = Exploration(self._generator, torch.from_numpy(epsilon) if epsilon.any() else None)
        episodes, decide, scale, turn_to = [], self._policy.forward, self._policy.scale.forward, self.stopwatch.turn_to
        for _ in range(self._layout.stride):
            self._check_in()
            turn_to("policy")
            action, extras, after = decide(row, row["first"], state, exploration)
            decided = {"action": action, **extras} | ({"state": state["state"]} if "state" in state else {})
            writer.amend({name: tensor.numpy() for name, tensor in decided.items()}, columns)
            state = after
            scaled = scale(action).numpy()
            turn_to("env")
            for episode in group.advance(scaled, range(columns)):
                episodes.append(episode)
                if episode.fault or episode.cut:
                    writer.end_episode(episode.env)
                if credit.ladder:
                    self._rungs[episode.env] = self._rung()
                    epsilon[episode.env] = max(self._rungs[episode.env], credit.epsilon)
            writer.append(group.row, columns)
        self.stopwatch.turn_to("link")
        for name, tensor in state.items():
            self._state[name][:columns] = tensor
        faults = [episode.fault for episode in episodes if episode.fault]
        header = data.Header(
            sequence=credit.sequence,
            columns=columns,
            episodes=tally(episode for episode in episodes if not (episode.fault or episode.cut)),
            faults=len(faults),
            seconds=self.stopwatch.lap(),
            fault=printable(faults[-1], MAX_ERROR_LENGTH, lines=True) if faults else "",
        )
        return header, writer.cut(columns)

    def end_episodes(self) -> None:
        """Cut every episode short, because the envs have been used for something else."""
        assert isinstance(self._group, SeparateEnvs)
        for index, recorder in enumerate(self._group.recorders):
            recorder.cut()
            self._writer.end_episode(index)

    def _rung(self) -> float:
        """An epsilon from the ladder of Horgan et al. (2018), drawn per episode where they fix one per actor."""
        return float(0.4 ** (1 + 7 * self._rng.random()))
