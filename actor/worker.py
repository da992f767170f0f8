"""An actor's life: join, build the envs, then do the jobs that the learner hands out."""

import json
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Any

from greenroom.actor.collector import Collector, tally
from greenroom.actor.describe import Env, describe, mask_finder
from greenroom.actor.env_group import EnvGroup, env_seed
from greenroom.actor.environments import env_factory
from greenroom.actor.evaluation import play
from greenroom.actor.link import Link, RunOver
from greenroom.actor.recorder import reset
from greenroom.common.chunks import Layout
from greenroom.common.snapshots import Snapshot
from greenroom.proto import control_pb2 as control
from greenroom.proto import data_pb2 as data


@dataclass(frozen=True)
class ActorOptions:
    """What an actor decides for itself. The rest comes from the learner."""

    envs: int | None = None
    env: str | Callable[..., Any] | None = None
    env_args: dict[str, Any] = field(default_factory=dict)


def work(link: Link, options: ActorOptions, say: Callable[[str], None]) -> None:
    """Act until the run is over."""
    with suppress(RunOver), ExitStack() as cleanup:
        worker = _Worker(link, options, say, cleanup)
        while True:
            job = link.next_job()
            if isinstance(job, data.Credit):
                worker.collect(job)
            else:
                worker.evaluate(job)


class _Worker:
    def __init__(self, link: Link, options: ActorOptions, say: Callable[[str], None], cleanup: ExitStack) -> None:
        self._link, self._say, self._cleanup = link, say, cleanup
        job = link.join()
        self._factory = env_factory(options.env or job.env, json.loads(job.env_args_json) | options.env_args)
        env = self._build(job.env_index)
        describe(env)  # an unsupported space is a clearer error than whatever a reset would make of it
        find_mask = mask_finder(env, *reset(env, env_seed(job.seed, job.env_index)))
        self._spaces = describe(env, masked=find_mask is not None)
        self._find_mask = find_mask if self._spaces.masked else None
        own_env = options.env if isinstance(options.env, str) else ""
        request = control.AdmitRequest(spaces_json=self._spaces.model_dump_json(), envs=options.envs, own_env=own_env)
        admission = link.admit(request)

        indexes = range(admission.next_env_index, admission.next_env_index + admission.envs - 1 + admission.eval_envs)
        others, self._eval_indexes = indexes[: admission.envs - 1], indexes[admission.envs - 1 :]
        self._group = EnvGroup([env, *map(self._build, others)], self._spaces, self._find_mask)
        self._group.start([env_seed(job.seed, index) for index in (job.env_index, *others)])
        self._eval_group: EnvGroup | None = None

        snapshot = Snapshot.decode(link.newest(0).data)
        self._info, self._policy, self._eval_policy = snapshot.info, snapshot.build(), snapshot.build()
        layout, seed = Layout.parse(admission.layout_json), env_seed(job.seed, 1, job.env_index)
        self._collector = Collector(self._group, self._policy, layout, seed, link.check_in)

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
        if group.envs[0] is self._group.envs[0]:
            self._collector.end_episodes()
        episodes, capped = play(self._eval_policy, group, job.episodes, job.seed, job.max_steps, self._link.check_in)
        self._link.report(data.EvaluationResult(version=job.version, episodes=tally(episodes), capped=capped))

    def _build_eval_group(self) -> EnvGroup:
        envs = []
        try:
            for index in self._eval_indexes:
                envs.append(self._build(index))
        except Exception as error:  # some envs can exist only so many times
            instead = f"the {len(envs)} that were built" if envs else "the training envs"
            self._say(f"Could not build another env to evaluate in ({error!r}), so using {instead}.")
        return EnvGroup(envs or self._group.envs, self._spaces, self._find_mask)

    def _build(self, index: int) -> Env:
        env = self._factory(index)
        self._cleanup.callback(env.close)
        return env
