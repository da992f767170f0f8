from contextlib import closing

from greenroom.common.rpc.addresses import Address
from greenroom.learner.monitoring.prometheus import MetricsServer
from greenroom.proto.control_pb2 import Status


def test_counters_start_from_zero_after_a_resume_and_gauges_have_the_runs_totals():
    def scrape():
        values = {sample.name: sample.value for family in server.collect() for sample in family.samples}
        return [values[f"greenroom_{name}"] for name in ("env_steps_total", "updates_total", "run_env_steps")]

    with closing(MetricsServer(Address("127.0.0.1", 0))) as server:
        assert scrape() == [0, 0, 0]
        server.status = Status(env_steps=1_000_000, updates=5000)
        assert scrape() == [0, 0, 1_000_000]
        server.status = Status(env_steps=1_000_064, updates=5008)
        assert scrape() == [64, 8, 1_000_064]
