"""An actor's life: join, build the envs, then do the jobs that the learner hands out."""

import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from greenroom.actor.collector import Collector, tally
from greenroom.actor.envs.build import env_factory, fingerprint
from greenroom.actor.envs.describe import Env, describe, mask_finder
from greenroom.actor.envs.recorder import reset
from greenroom.actor.envs.separate import SeparateEnvs, env_seed
from greenroom.actor.envs.vector import VectorEnv, VectorEnvs, make_vector_env
from greenroom.actor.envs.watchdog import Watchdog
from greenroom.actor.evaluation import play
from greenroom.actor.link.base import Link, RunOver
from greenroom.common.chunks import Layout
from greenroom.common.errors import printable
from greenroom.common.rpc.protocol import MAX_ERROR_LENGTH
from greenroom.common.snapshots import Snapshot
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ActorOptions:
    """What an actor decides for itself. The rest comes from the learner."""

    envs: int | None = None
    env: str | Callable[..., Any] | None = None
    env_args: dict[str, Any] = field(default_factory=dict)


def work(link: Link, options: ActorOptions, watchdog: Watchdog | None = None) -> None:
    """Act until the run is over."""
    worker = _Worker(link, watchdog or Watchdog())
    try:
        with suppress(RunOver):
            worker.enter(options)
            while True:
                job = worker.next_job()
                if isinstance(job, data.Credit):
                    worker.collect(job)
                else:
                    worker.evaluate(job)
    finally:
        worker.close()


class _Worker:
    def __init__(self, link: Link, watchdog: Watchdog) -> None:
        self._link, self._watchdog = link, watchdog
        self._envs: dict[int, Env] = {}  # by their indexes in the run
        self._eval_group: SeparateEnvs | None = None
        self._vector_env: VectorEnv | None = None

    def enter(self, options: ActorOptions) -> None:
        link, job = self._link, self._link.join()
        source, self._watchdog.timeout_seconds = options.env or job.env, job.env_timeout_seconds
        env_args = json.loads(job.env_args_json) | options.env_args
        with self._watchdog:
            self._factory = env_factory(source, env_args)
            env = self._build(job.env_index)
        describe(env)  # an unsupported space is a clearer error than whatever a reset would make of it
        with self._watchdog:
            find_mask = mask_finder(env, *reset(env, env_seed(job.seed, job.env_index)))
        self._spaces = describe(env, masked=find_mask is not None)
        self._find_mask = find_mask if self._spaces.masked else None
        admission = link.admit(
            control.AdmitRequest(
                spaces_json=self._spaces.model_dump_json(),
                envs=options.envs,
                own_env=options.env if isinstance(options.env, str) else "",
                env_fingerprint=fingerprint(source),
            )
        )

        indexes = range(admission.next_env_index, admission.next_env_index + admission.envs - 1 + admission.eval_envs)
        others, self._eval_indexes = indexes[: admission.envs - 1], indexes[admission.envs - 1 :]
        others = others[:0] if admission.vector_env else others
        for index in others:
            with self._watchdog:
                self._build(index)
        self._group = self._grouped([job.env_index, *others])
        self._training: SeparateEnvs | VectorEnvs = self._group
        if admission.vector_env:
            with self._watchdog:
                self._vector_env = make_vector_env(env, env_args, admission.envs)
            self._training = VectorEnvs(self._vector_env, self._spaces, self._watchdog)
        self._training.start([env_seed(job.seed, index) for index in (job.env_index, *others)])

        snapshot = Snapshot.decode(link.newest(0).data)
        self._info, self._policy, self._eval_policy = snapshot.info, snapshot.build(), snapshot.build()
        layout, seed = Layout.parse(admission.layout_json), env_seed(job.seed, 1, job.env_index)
        self._collector = Collector(self._training, self._policy, layout, seed, link.check_in)

    def next_job(self) -> data.Credit | data.EvaluationJob:
        self._collector.stopwatch.turn_to("waiting")
        job = self._link.next_job()
        self._collector.stopwatch.turn_to("link" if isinstance(job, data.Credit) else "evaluation")
        return job

    def collect(self, credit: data.Credit) -> None:
        published = self._link.newest(credit.min_version)
        if published.version != self._info.version:
            snapshot = Snapshot.decode(published.data)
            snapshot.load_into(self._policy)
            self._info = snapshot.info
        header, chunk = self._collector.collect(credit)
        header.policy_version, header.policy_updates = self._info.version, self._info.updates
        self._link.send(header, chunk)

    def evaluate(self, job: data.EvaluationJob) -> None:
        published = self._link.exact(job.version)
        if published is None:
            return
        Snapshot.decode(published.data).load_into(self._eval_policy)
        group = self._eval_group = self._eval_group or self._build_eval_group()
        episodes, capped, faults = play(
            self._eval_policy, group, job.episodes, job.seed, job.max_steps, self._link.check_in
        )
        if group is self._training:
            self._collector.end_episodes()
        result = data.EvaluationResult(version=job.version, episodes=tally(episodes), capped=capped, faults=len(faults))
        result.fault = printable(faults[-1], MAX_ERROR_LENGTH, lines=True) if faults else ""
        self._link.report(result)

    def close(self) -> None:
        for index in list(self._envs):
            with self._watchdog:
                self._discard(index)
        if self._vector_env is not None:
            with self._watchdog, suppress(Exception):
                self._vector_env.close()

    def _build_eval_group(self) -> SeparateEnvs:
        built = []
        try:
            for index in self._eval_indexes:
                with self._watchdog:
                    self._build(index)
                built.append(index)
        except Exception as error:  # some envs can exist only so many times
            instead = f"the {len(built)} that were built" if built else "the training envs"
            log.warning(f"Could not build another env to evaluate in ({error!r}), so using {instead}.")
        return self._grouped(built) if built else self._group

    def _grouped(self, indexes: Sequence[int]) -> SeparateEnvs:
        envs = [self._envs[index] for index in indexes]
        return SeparateEnvs(
            envs, self._spaces, self._find_mask, lambda place: self._build(indexes[place]), self._watchdog
        )

    def _build(self, index: int) -> Env:
        self._discard(index)  # first, since the new one may want the same port
        self._envs[index] = self._factory(index)
        return self._envs[index]

    def _discard(self, index: int) -> None:
        if index in self._envs:
            with suppress(Exception):  # a broken env may fail to close too
                self._envs.pop(index).close()
