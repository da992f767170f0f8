# docker compose up --scale actor=4
#
# GREENROOM_ENV, GREENROOM_ALGO and GREENROOM_STEPS choose the job. The run lands in the volume `runs`, in a folder
# named after the env and the algorithm, and the same command continues it.

x-greenroom: &greenroom
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: ${GREENROOM_EXTRAS:-}
  init: true

x-role: &role
  <<: *greenroom
  restart: on-failure:3
  depends_on:
    credentials:
      condition: service_completed_successfully

services:
  # They are made on the first start. Actors get a volume of their own, without the learner's private key.
  credentials:
    <<: *greenroom
    entrypoint: [sh, -c, "greenroom credentials keys && cp -p keys/actor.json actor-keys/"]
    volumes:
      - keys:/home/greenroom/keys
      - actor-keys:/home/greenroom/actor-keys

  learner:
    <<: *role
    command: >-
      learner ${GREENROOM_ENV:-CartPole-v1}
      ${GREENROOM_ALGO:+--algo ${GREENROOM_ALGO}}
      ${GREENROOM_STEPS:+--steps ${GREENROOM_STEPS}}
      --run-dir runs/${GREENROOM_RUN:-${GREENROOM_ENV:-CartPole-v1}-${GREENROOM_ALGO:-default}} --resume
      --bind 0.0.0.0:50051 --wait 120
    environment:
      GREENROOM_CREDENTIALS: keys/learner.json
    volumes:
      - runs:/home/greenroom/runs
      - keys:/home/greenroom/keys:ro

  actor:
    <<: *role
    command: actor --learner learner:50051 --wait 120
    environment:
      GREENROOM_CREDENTIALS: actor-keys/actor.json
    volumes:
      - actor-keys:/home/greenroom/actor-keys:ro

volumes:
  runs:
  keys:
  actor-keys:
