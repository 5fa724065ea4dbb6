# One image for servers, Dagster and the gate. From the repository's root:
#   docker build --file deploy/Dockerfile --tag trace-platform .
FROM python:3.12-slim AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY trace_platform trace_platform
RUN python -m venv /opt/venv \
    && /opt/venv/bin/pip install --no-cache-dir --constraint constraints.txt ".[kubernetes]"

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home trace-platform \
    && install --directory --owner trace-platform /opt/dagster
COPY --from=build /opt/venv /opt/venv
COPY dagster.yaml workspace.yaml /opt/dagster/
ENV PATH=/opt/venv/bin:$PATH DAGSTER_HOME=/opt/dagster TRACE_PLATFORM_HOME=/tmp/trace-platform
# A launch waits for a new process to load the code, which can take a busy node minutes.
ENV DAGSTER_GRPC_TIMEOUT_SECONDS=600
USER 10001
WORKDIR /opt/dagster
EXPOSE 4317 4318
CMD ["trace-platform", "serve", "--host", "0.0.0.0"]
