"""The acting loop: it collects one chunk for each credit."""

from collections.abc import Callable, Iterable

import numpy as np
import torch

from greenroom.actor.chunk_writer import ChunkWriter
from greenroom.actor.envs.batch import EnvBatch, Episode, Progress
from greenroom.common.chunks import Layout
from greenroom.common.errors import printable
from greenroom.common.policies.base import Exploration, Policy
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH, MAX_INFO_KEY_LENGTH, MAX_INFO_KEYS
from greenroom.common.spaces import Arrays
from greenroom.common.system.isolation import PolicyMode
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
    """Runs the policy in a started batch of envs. `check_in` is called at every row, and raises to stop collecting."""

    def __init__(
        self, envs: EnvBatch, policy: Policy, layout: Layout, seed: int, check_in: Callable[[], None] = lambda: None
    ) -> None:
        self.envs = envs
        self.stopwatch = Stopwatch("link")
        self._policy = policy
        self._layout = layout
        self._check_in = check_in
        self._writer = ChunkWriter(layout, envs.row)
        self._generator = torch.Generator().manual_seed(seed)
        self._rng = np.random.default_rng(seed)
        self._ladder = np.array([self._ladder_epsilon() for _ in envs.row["first"]], np.float32)
        with PolicyMode():
            self._state = policy.initial_state(len(self._ladder))

    def collect(self, credit: data.Credit) -> tuple[data.Header, Arrays]:
        self.envs.progress = Progress.of(credit)
        columns = range(credit.columns)
        row = {name: array[: credit.columns] for name, array in self.envs.row.items()}
        tensors = {name: torch.from_numpy(array) for name, array in row.items()}
        state = {name: tensor[: credit.columns] for name, tensor in self._state.items()}
        epsilon = np.maximum(self._ladder[: credit.columns] * credit.ladder, credit.epsilon)
        exploration = Exploration(self._generator, torch.from_numpy(epsilon) if epsilon.any() else None)
        scale = self._policy.scale.forward
        policy_mode = PolicyMode()
        episodes = []
        for _ in range(self._layout.stride):
            self._check_in()
            self.stopwatch.switch_to("policy")
            with policy_mode:
                action, extras, next_state = self._policy.forward(tensors, tensors["first"], state, exploration)
                decided = {"action": action.numpy()}
                scaled = scale(action)
                env_actions = decided["action"] if scaled is action else scaled.numpy()
                for name, tensor in extras.items():
                    decided[name] = tensor.numpy()
                if "state" in state:
                    decided["state"] = state["state"].numpy()
            self._writer.amend(decided, columns)
            state = next_state
            self.stopwatch.switch_to("env")
            for episode in self.envs.advance(env_actions, columns):
                episodes.append(episode)
                if episode.fault or episode.cut:
                    self._writer.end_episode(episode.env)
                if credit.ladder:
                    self._ladder[episode.env] = self._ladder_epsilon()
                    epsilon[episode.env] = max(self._ladder[episode.env], credit.epsilon)
            self._writer.append(row, columns)
        self.stopwatch.switch_to("link")
        with policy_mode:
            for name, tensor in state.items():
                self._state[name][: credit.columns] = tensor
        faults = [episode.fault for episode in episodes if episode.fault]
        header = data.Header(
            sequence=credit.sequence,
            columns=credit.columns,
            episodes=tally(episode for episode in episodes if not (episode.fault or episode.cut)),
            faults=len(faults),
            seconds=self.stopwatch.lap(),
            fault=printable(faults[-1], MAX_ERROR_LENGTH, lines=True) if faults else "",
        )
        return header, self._writer.cut(columns)

    def end_episodes(self) -> None:
        """Truncate every episode, because evaluation has used the envs."""
        for index in range(len(self._ladder)):
            self.envs.truncate(index)
            self._writer.end_episode(index)

    def _ladder_epsilon(self) -> float:
        """An epsilon from Ape-X's ladder (Horgan et al., 2018), drawn per episode where they fix one per actor."""
        return float(0.4 ** (1 + 7 * self._rng.random()))
