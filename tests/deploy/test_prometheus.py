import json
import shutil
import urllib.parse
import urllib.request
from contextlib import suppress

import pytest

from support.envs import named
from support.processes import ROOT, flags, free_port, wait_until
from support.shell import daemon, run

pytestmark = pytest.mark.deploy

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(url):
    with suppress(OSError), DIRECT.open(url, timeout=10) as answer:
        return answer.read().decode()
    return ""


def test_prometheus_scrapes_a_learner_and_its_rules_ask_for_more_actors(processes, tmp_path):
    def query(expression):
        answer = fetch(f"http://{own}/api/v1/query?query={urllib.parse.quote(expression)}")
        return [float(x["value"][1]) for x in json.loads(answer)["data"]["result"]] if answer else []

    learner, own = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    slow = flags(**{"env_args.pause_seconds": 0.005, "steps": "1e9", "warmup_steps": 10, "updates_per_step": 0.01})
    processes.start("train", named("Numbered"), "--algo=dqn", "--actors=1", f"--metrics-bind={learner}", *slow)
    config = shutil.copytree(ROOT / "deploy/monitoring", tmp_path / "monitoring") / "prometheus.yml"
    run("promtool", "check", "config", config)
    config.write_text(config.read_text().replace("127.0.0.1:9464", learner).replace("5s", "1s"))
    with daemon("prometheus.log", "prometheus", f"--config.file={config}", f"--web.listen-address={own}"):
        wait_until(lambda: query("rate(greenroom_updates_total[10s]) > 0"))
        wait_until(lambda: query("greenroom_short_of_data") == [1] and query("greenroom:wanted_actors") == [2])
        assert query('greenroom_actor_time_ratio{activity="env"}')[0] > 0.5
    run("promtool", "check", "metrics", input=fetch(f"http://{learner}/metrics"))
