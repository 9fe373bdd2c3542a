# What the services of compose.yaml and cluster.yaml extend. docs/containers.md says how to start them.
services:
  nats:
    image: ${NATS_IMAGE:-nats:2.15-alpine}
    entrypoint: [nats-server, --config]
    volumes:
      - ./nats-server.conf:/etc/nats/nats-server.conf:ro
      - type: bind
        source: ./keys/accounts.conf
        target: /etc/nats/accounts.conf
        read_only: true
    environment:
      LISTEN: '"0.0.0.0:4222"'
      STORE_DIR: '"/data"'
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      start_period: 2m
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: [no-new-privileges]

  headrace:
    image: ${IMAGE:-headrace}
    pull_policy: never
    environment:
      NATS_NKEY: /run/secrets/key
    restart: unless-stopped
    # Calls in progress get 30 s to end.
    stop_grace_period: 45s
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: [no-new-privileges]

  with-agent:
    extends: headrace
    volumes:
      - type: bind
        source: ${AGENT_DIR:?the path of the agent's folder}
        target: /agent
        read_only: true
