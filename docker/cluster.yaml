# Three NATS servers, and each kind of actor in containers of its own, with its own key.
name: headrace-cluster

x-servers: &servers
  NATS_URL: nats://nats1:4222,nats://nats2:4222,nats://nats3:4222

x-node: &node
  extends: { file: base.yaml, service: nats }
  environment:
    ROUTE_PASSWORD: '"${ROUTE_PASSWORD:?letters and digits with which the servers sign in to each other}"'
    ROUTES: >-
      ["nats://route:${ROUTE_PASSWORD}@nats1:6222",
      "nats://route:${ROUTE_PASSWORD}@nats2:6222",
      "nats://route:${ROUTE_PASSWORD}@nats3:6222"]

x-actor: &actor
  extends: { file: base.yaml, service: headrace }
  environment: { <<: *servers, HEADRACE_MONITOR: "0.0.0.0:9464" }
  healthcheck: { test: [CMD, headrace, health], interval: 15s, timeout: 10s, retries: 2, start_period: 1m }
  depends_on: { publish: { condition: service_completed_successfully } }
  deploy: { replicas: 2 }

services:
  nats1:
    <<: *node
    command: [/etc/nats/nats-cluster.conf, --name, nats1]
    ports: ["127.0.0.1:4222:4222"]
    volumes: [nats1:/data, &cluster ./nats-cluster.conf:/etc/nats/nats-cluster.conf:ro]
  nats2:
    <<: *node
    command: [/etc/nats/nats-cluster.conf, --name, nats2]
    ports: ["127.0.0.1:4223:4222"]
    volumes: [nats2:/data, *cluster]
  nats3:
    <<: *node
    command: [/etc/nats/nats-cluster.conf, --name, nats3]
    ports: ["127.0.0.1:4224:4222"]
    volumes: [nats3:/data, *cluster]

  provision:
    extends: { file: base.yaml, service: headrace }
    command: [provision, --replicas, "3"]
    restart: "no"
    environment: *servers
    secrets: [{ source: admin, target: key }]
    depends_on:
      nats1: { condition: service_healthy }
      nats2: { condition: service_healthy }
      nats3: { condition: service_healthy }

  publish:
    extends: { file: base.yaml, service: with-agent }
    command: [publish, --agent, /agent]
    restart: "no"
    environment: *servers
    secrets: [{ source: operator, target: key }]
    depends_on: { provision: { condition: service_completed_successfully } }

  supervisor:
    <<: *actor
    command: [actor, supervisor]
    secrets: [{ source: supervisor, target: key }]

  model:
    <<: *actor
    extends: { file: base.yaml, service: with-agent }
    command: [actor, model, --agent, /agent]
    env_file: [{ path: model.env, required: false }]
    secrets: [{ source: model, target: key }]

  # Each replica has a volume of its own, and no provider's key.
  executor:
    <<: *actor
    command: [actor, executor]
    secrets: [{ source: executor, target: key }]
    # Without it, Docker's system call filter keeps commands from opening even their own run's sockets.
    cap_add: [SYS_PTRACE]

  host:
    <<: *actor
    extends: { file: base.yaml, service: with-agent }
    command: [actor, host, --agent, /agent]
    env_file: [{ path: host.env, required: false }]
    secrets: [{ source: host, target: key }]

  scheduler:
    <<: *actor
    command: [actor, scheduler]
    secrets: [{ source: scheduler, target: key }]

  recorder:
    <<: *actor
    command: [actor, recorder]
    secrets: [{ source: recorder, target: key }]
    deploy: { replicas: 1 }

  # docker compose -f cluster.yaml run --rm cli submit --wait "Hello"
  cli:
    extends: { file: base.yaml, service: with-agent }
    profiles: [cli]
    restart: "no"
    environment: *servers
    secrets: [{ source: operator, target: key }]

volumes:
  nats1:
  nats2:
  nats3:

secrets:
  admin: { file: keys/admin.nk }
  executor: { file: keys/executor-default.nk }
  host: { file: keys/host.nk }
  model: { file: keys/model.nk }
  operator: { file: keys/operator.nk }
  recorder: { file: keys/recorder.nk }
  scheduler: { file: keys/scheduler.nk }
  supervisor: { file: keys/supervisor.nk }
