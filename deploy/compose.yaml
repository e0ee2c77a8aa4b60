# POSTGRES_PASSWORD goes into a URL, so keep it to letters and digits.
name: callsheet

x-callsheet: &callsheet
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    CALLSHEET_DB: postgresql://callsheet:${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}@postgres/callsheet
    BROKER_URL: redis://redis:6379/0
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_started}
  init: true
  restart: unless-stopped
  stop_grace_period: 40s  # longer than --grace

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_USER: callsheet
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set POSTGRES_PASSWORD}
    volumes: [data:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, callsheet]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:  # holds only pointers, so it needs no disk
    image: redis:7
    command: [redis-server, --save, "", --appendonly, "no"]
    restart: unless-stopped

  worker:
    <<: *callsheet
    command: [worker, flow.yaml, --grace, 30s]
    deploy: {replicas: 2}

  executor:
    <<: *callsheet
    command: [executor, flow.yaml, --queue, heavy, --grace, 30s]
    deploy: {replicas: 2}

  server:
    <<: *callsheet
    command: [serve, flow.yaml, --no-worker, --host, 0.0.0.0]
    ports: ["127.0.0.1:8400:8400"]

volumes:
  data:
