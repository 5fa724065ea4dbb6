# Two servers, Dagster, Postgres and MinIO on one machine. The servers start once the gate passes.
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) MINIO_PASSWORD=$(openssl rand -hex 16)
#   export ADMIN_TOKEN=$(openssl rand -hex 32)
#   docker compose --file deploy/compose.yaml up --build
name: trace-platform

x-platform: &platform
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  environment:
    TRACE_PLATFORM_LAKE_URL: s3://lake
    TRACE_PLATFORM_POSTGRES_URL: postgresql://traces:${POSTGRES_PASSWORD:?}@postgres/traces
    TRACE_PLATFORM_ADMIN_TOKENS: ${ADMIN_TOKEN:?}
    TRACE_PLATFORM_DAGSTER_URL: http://127.0.0.1:3000
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ALLOW_HTTP: "true"
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: traces
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?}

x-gated: &gated
  <<: *platform
  restart: unless-stopped
  depends_on:
    gate:
      condition: service_completed_successfully

x-server: &server
  <<: *gated
  command: [trace-platform, serve, --host, 0.0.0.0]
  stop_grace_period: 60s
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4318/readyz')"]
    interval: 10s
    start_period: 60s

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: traces
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, traces]
      interval: 2s
      retries: 30

  minio:
    # Silo is a maintained fork of MinIO, whose own image has left Docker Hub.
    image: pgsty/silo:RELEASE.2026-08-06T00-00-00Z
    restart: unless-stopped
    # MinIO takes a folder of its data directory as a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/lake && exec silo server /data"]
    environment:
      MINIO_ROOT_USER: traces
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?}
      MINIO_UPDATE: "off"
    volumes: [minio:/data]
    healthcheck:
      test: [CMD, mc, ready, local]
      interval: 2s
      retries: 30

  gate:
    <<: *platform
    command: [trace-platform, check]
    depends_on:
      postgres:
        condition: service_healthy
      minio:
        condition: service_healthy

  server-1:
    <<: *server
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]

  server-2:
    <<: *server
    ports: ["127.0.0.1:4327:4317", "127.0.0.1:4328:4318"]

  dagster-daemon:
    <<: *gated
    command: [dagster-daemon, run, --workspace, workspace.yaml]

  # Dagster's UI has no sign-in, so it is published on loopback only.
  dagster-webserver:
    <<: *gated
    command: [dagster-webserver, --workspace, workspace.yaml, --host, 0.0.0.0, --port, "3000"]
    ports: ["127.0.0.1:3000:3000"]

volumes:
  postgres:
  minio:
