# Run ./make-env.sh once, then `docker compose up --build`. See docs/deployment.md.
# Dask has no authentication, and runs whatever code it is sent: never publish its ports.
name: cellfrac

x-cellfrac: &cellfrac
  image: cellfrac:cpu
  pull_policy: never
  init: true
  restart: unless-stopped
  environment:
    CELLFRAC_STORE: s3://cellfrac/store
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_DEFAULT_REGION: us-east-1
    AWS_EC2_METADATA_DISABLED: "true"
    AWS_ACCESS_KEY_ID: &access-key ${S3_ACCESS_KEY:?run make-env.sh}
    AWS_SECRET_ACCESS_KEY: &secret-key ${S3_SECRET_KEY:?run make-env.sh}
    CELLFRAC_TOKEN: ${CELLFRAC_TOKEN:?run make-env.sh}
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_API_AUTH_STRING: &prefect-login cellfrac:${PREFECT_PASSWORD:?run make-env.sh}

x-when-ready: &when-ready
  bucket: {condition: service_completed_successfully}
  prefect: {condition: service_healthy}
  scheduler: {condition: service_started}

services:
  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_DB: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run make-env.sh}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, prefect]
      interval: 5s
      retries: 24

  prefect:
    <<: *cellfrac
    build: {context: .., dockerfile: infra/Dockerfile, target: cpu}
    command: prefect server start --host 0.0.0.0 --port 4200
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD:?run make-env.sh}@postgres:5432/prefect
      PREFECT_SERVER_API_AUTH_STRING: *prefect-login
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 120s

  # Only the S3 port checks keys, so the rest of SeaweedFS stays on the container's own loopback.
  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    command: >-
      server -dir=/data -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumeSizeLimitMB=1024
      -volume.max=0 -s3 -s3.ip.bind=0.0.0.0 -s3.port=8333 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: *access-key
      AWS_SECRET_ACCESS_KEY: *secret-key
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

  bucket:
    <<: *cellfrac
    restart: "no"
    command: [python, -c, "import s3fs; s3fs.S3FileSystem().makedirs('cellfrac', exist_ok=True)"]
    depends_on:
      s3: {condition: service_healthy}

  scheduler:
    <<: *cellfrac
    command: dask scheduler --host 0.0.0.0 --port 8786 --no-dashboard --dashboard-address 127.0.0.1:8787

  worker:
    <<: *cellfrac
    command: dask worker tcp://scheduler:8786 --nthreads 1 --memory-limit 4GB --no-dashboard
    deploy: {replicas: 2}
    depends_on: [scheduler]

  gpu-worker:
    <<: *cellfrac
    profiles: [gpu]
    image: cellfrac:gpu
    build: {context: .., dockerfile: infra/Dockerfile, target: gpu}
    command: dask cuda worker tcp://scheduler:8786
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    depends_on: [scheduler]

  service:
    <<: *cellfrac
    command: cellfrac serve --host 0.0.0.0 --port 8000 --scheduler tcp://scheduler:8786
    ports: ["127.0.0.1:8000:8000"]
    stop_grace_period: 60s
    depends_on: *when-ready
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/health').raise_for_status()"]
      interval: 30s
      start_period: 60s

volumes:
  postgres:
  s3:
