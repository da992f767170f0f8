#!/usr/bin/env bash
# Train with four actor containers, kill the learner on the way, and check that it resumes, that every container
# stops, and that the run is in the volume.
set -euo pipefail
cd "$(dirname "$0")/.."

export COMPOSE_PROJECT_NAME=greenroom-test-$$ GREENROOM_ENV=CartPole-v1 GREENROOM_ALGO=dqn GREENROOM_STEPS=20k
trap 'docker compose down --volumes --timeout 1' EXIT

kill_the_learner_once() {
    until docker compose exec -T learner test -e runs/CartPole-v1-dqn/best.safetensors 2>/dev/null; do sleep 1; done
    docker compose exec -T learner sh -c 'kill -9 $(cat /proc/1/task/1/children)' || true
}

all_have_exited_with_0() {
    statuses=$(docker compose ps --all --format '{{.State}} {{.ExitCode}}' | sort | uniq -c | xargs)
    [[ $statuses == "6 exited 0" ]] || { echo "Expected six containers that exited with 0, but: $statuses" >&2; exit 1; }
}

docker compose build
export -f kill_the_learner_once
timeout 600 bash -c kill_the_learner_once </dev/null &
timeout 600 docker compose up --scale actor=4
all_have_exited_with_0
[[ $(docker compose logs learner) == *"Resumed at"* ]] || { echo "The learner did not resume." >&2; exit 1; }

timeout 100 docker compose up --scale actor=4  # a finished run ends at once
all_have_exited_with_0

docker compose run --rm --no-deps -T --entrypoint python learner - <<'PYTHON'
from pathlib import Path

import greenroom

(folder,) = Path("runs").iterdir()
summary = greenroom.Run(folder).summary
assert (summary["status"], summary["algo"]) == ("finished", "dqn"), summary
assert summary["env_steps"] >= 20_000, summary
assert greenroom.evaluate(folder).mean_return > 100
PYTHON
