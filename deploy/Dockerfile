# One image for both roles. Build it from the repository's root: docker build -f deploy/Dockerfile -t greenroom .
FROM python:3.11-slim

# torch's CPU build keeps the image small. For a learner on a GPU, pass an empty TORCH_INDEX.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
# Optional dependencies, such as box2d,mujoco.
ARG EXTRAS=

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1

COPY constraints.txt /src/
RUN pip install -q -c /src/constraints.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} torch

COPY . /src
RUN pip install -q -c /src/constraints.txt "/src${EXTRAS:+[$EXTRAS]}" \
    && useradd --create-home --uid 1000 greenroom \
    && install -d -o greenroom /home/greenroom/runs /home/greenroom/keys /home/greenroom/actor-keys

USER 1000
WORKDIR /home/greenroom
ENTRYPOINT ["greenroom"]
