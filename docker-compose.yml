# docker compose up --scale actor=4
#
# GREENROOM_ENV, GREENROOM_ALGO and GREENROOM_STEPS choose the job. The run lands in the volume `runs`.

x-greenroom: &greenroom
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      EXTRAS: ${GREENROOM_EXTRAS:-}
  init: true

services:
  learner:
    <<: *greenroom
    # No port is published, so only this project's containers can reach the learner.
    command: >-
      learner ${GREENROOM_ENV:-CartPole-v1}
      ${GREENROOM_ALGO:+--algo ${GREENROOM_ALGO}}
      ${GREENROOM_STEPS:+--steps ${GREENROOM_STEPS}}
      --bind 0.0.0.0:50051 --insecure
    volumes:
      - runs:/home/greenroom/runs

  actor:
    <<: *greenroom
    command: actor --learner learner:50051 --wait 60
    depends_on:
      - learner

volumes:
  runs:
