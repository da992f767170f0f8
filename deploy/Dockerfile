# From the repository's root:
#
#   docker build -f deploy/Dockerfile --target cpu -t greenroom .
#   docker build -f deploy/Dockerfile --target cuda -t greenroom:cuda .     # for a learner on a GPU
FROM python:3.11-slim AS base

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PIP_DISABLE_PIP_VERSION_CHECK=1 PYTHONUNBUFFERED=1
ENV HOME=/home/greenroom PYTHONUSERBASE=/home/greenroom/.local GREENROOM_HEALTH_FILE=/tmp/greenroom-alive

# The learner compiles its update with g++.
RUN command -v g++ || { apt-get update && apt-get install -y --no-install-recommends g++ && rm -rf /var/lib/apt/lists; }
RUN useradd --create-home --uid 1000 greenroom \
    && install -d -o greenroom -g greenroom $HOME/runs $HOME/keys $HOME/actor-keys
WORKDIR /home/greenroom

# Both roles touch the file from their main loops. The start period is for a resume that reads a large journal.
HEALTHCHECK --interval=10s --start-period=10m CMD ["sh", "-c", "find $GREENROOM_HEALTH_FILE -mmin -5 | grep -q ."]
ENTRYPOINT ["greenroom"]


# The dependencies are listed apart from the code, so that their layer is built again only when the list changes.
FROM base AS package

# Optional dependencies, such as box2d,mujoco.
ARG EXTRAS=
COPY pyproject.toml constraints.txt deploy/requirements.py /src/
RUN cd /src && python requirements.py "$EXTRAS" >requirements.txt
COPY . /src
RUN pip wheel -q --no-deps -w /dist /src


FROM base AS cpu

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
COPY --from=package /src/requirements.txt /src/constraints.txt /opt/
RUN pip install -q -c /opt/constraints.txt ${TORCH_INDEX:+--extra-index-url $TORCH_INDEX} -r /opt/requirements.txt
COPY --from=package /dist /opt/dist
RUN pip install -q --no-deps /opt/dist/*.whl
USER 1000:1000


# torch's default build brings the CUDA libraries with it, and the container runtime brings the driver.
FROM base AS cuda

ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=package /src/requirements.txt /src/constraints.txt /opt/
RUN pip install -q -c /opt/constraints.txt -r /opt/requirements.txt
COPY --from=package /dist /opt/dist
RUN pip install -q --no-deps /opt/dist/*.whl
USER 1000:1000


FROM cpu
