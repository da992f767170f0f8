# Gives the learner a GPU: docker compose -f docker-compose.yml -f deploy/compose.gpu.yml up --build --scale actor=4

services:
  learner:
    build:
      target: cuda
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
