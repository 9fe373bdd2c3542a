# One NATS server, and every actor in one container.
name: headrace

x-server: &server
  NATS_URL: nats://nats:4222

services:
  nats:
    extends: { file: base.yaml, service: nats }
    command: [/etc/nats/nats-server.conf]
    ports: ["127.0.0.1:4222:4222"]
    volumes: [nats:/data]

  provision:
    extends: { file: base.yaml, service: headrace }
    command: [provision]
    restart: "no"
    environment: *server
    secrets: [{ source: admin, target: key }]
    depends_on: { nats: { condition: service_healthy } }

  headrace:
    extends: { file: base.yaml, service: with-agent }
    environment: { <<: *server, HEADRACE_MONITOR: "0.0.0.0:9464" }
    healthcheck: { test: [CMD, headrace, health], interval: 15s, timeout: 10s, retries: 2, start_period: 1m }
    env_file: [{ path: model.env, required: false }]
    secrets: [{ source: up, target: key }]
    volumes: [data:/var/lib/headrace]
    # Without it, Docker's system call filter keeps commands from opening even their own run's sockets.
    cap_add: [SYS_PTRACE]
    depends_on: { provision: { condition: service_completed_successfully } }

  # docker compose run --rm cli submit --wait "Hello"
  cli:
    extends: { file: base.yaml, service: with-agent }
    profiles: [cli]
    restart: "no"
    environment: *server
    secrets: [{ source: operator, target: key }]

volumes:
  nats:
  data:

secrets:
  admin: { file: keys/admin.nk }
  operator: { file: keys/operator.nk }
  up: { file: keys/up.nk }
