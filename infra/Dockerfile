# From the repository's root:
#   docker build -f infra/Dockerfile --target cpu -t cellfrac:cpu .
#   docker build -f infra/Dockerfile --target gpu -t cellfrac:gpu .

FROM python:3.11-slim-bookworm AS cpu-build
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir uv \
    && uv venv /opt/cellfrac \
    && uv pip install --python /opt/cellfrac --constraint constraints.txt .

# RAPIDS needs Python 3.12 and other versions than constraints.txt pins. CUDA's libraries come as wheels.
FROM python:3.12-slim-bookworm AS gpu-build
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY . .
RUN pip install --no-cache-dir uv \
    && uv venv /opt/cellfrac \
    && uv pip install --python /opt/cellfrac ".[gpu]"

FROM python:3.12-slim-bookworm AS gpu
COPY --from=gpu-build /opt/cellfrac /opt/cellfrac
RUN useradd --create-home --uid 1000 cellfrac
ENV PATH=/opt/cellfrac/bin:$PATH DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false \
    NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000
WORKDIR /home/cellfrac
CMD ["cellfrac", "--help"]

FROM python:3.11-slim-bookworm AS cpu
COPY --from=cpu-build /opt/cellfrac /opt/cellfrac
RUN useradd --create-home --uid 1000 cellfrac
ENV PATH=/opt/cellfrac/bin:$PATH DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
USER 1000
WORKDIR /home/cellfrac
CMD ["cellfrac", "--help"]
