#!/usr/bin/env bash
# Build the image, train with four actor containers, and check that all of them stop and the run is in the volume.
set -euo pipefail
cd "$(dirname "$0")/.."

export COMPOSE_PROJECT_NAME=greenroom-test-$$ GREENROOM_ENV=CartPole-v1 GREENROOM_ALGO=ppo GREENROOM_STEPS=60k
trap 'docker compose down --volumes --timeout 1' EXIT

timeout 1200 docker compose up --build --scale actor=4

statuses=$(docker compose ps --all --format '{{.State}} {{.ExitCode}}' | sort | uniq -c | xargs)
[[ $statuses == "5 exited 0" ]] || { echo "Expected five containers that exited with 0, but: $statuses" >&2; exit 1; }

docker compose run --rm --no-deps -T --entrypoint python learner - <<'PYTHON'
from pathlib import Path

import greenroom

(folder,) = Path("runs").iterdir()
summary = greenroom.Run(folder).summary
assert (summary["status"], summary["algo"]) == ("finished", "ppo"), summary
assert summary["env_steps"] >= 60_000, summary
assert greenroom.evaluate(folder).mean_return > 100
PYTHON
