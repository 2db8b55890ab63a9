# A cluster on one machine, with every queue on the CPU. See docs/docker.md.
name: shardmill

x-shardmill: &shardmill
  build: .
  user: "1000"
  init: true
  restart: unless-stopped
  depends_on:
    broker:
      condition: service_healthy

x-broker: &broker
  SHARDMILL_BROKER_URL: redis://broker:6379/0
  SHARDMILL_BROKER_PASSWORD: &password ${SHARDMILL_BROKER_PASSWORD:?Choose a password for the broker}

x-worker: &worker
  <<: *shardmill
  stop_grace_period: 2m
  environment:
    <<: *broker
    SHARDMILL_CACHE_DIR: /models/shardmill
    HF_HOME: /models/huggingface
    HF_TOKEN:
  volumes:
    - ${SHARDMILL_DATA:-data}:/data
    - models:/models

services:
  broker:
    image: valkey/valkey:8
    user: valkey
    restart: unless-stopped
    # The settings go in on stdin, since arguments show in the process list.
    command:
      - sh
      - -c
      - |
        exec valkey-server - <<END
        bind 0.0.0.0
        port 6379
        dir /data
        appendonly yes
        save ""
        maxmemory-policy noeviction
        user default on #$$(printf %s "$$REDISCLI_AUTH" | sha256sum | cut -c1-64) ~* &* +@all
        END
    environment:
      REDISCLI_AUTH: *password
    healthcheck:
      test: valkey-cli -p 6379 ping | grep -q PONG
      interval: 2s
      retries: 60
    ports:
      - 127.0.0.1:6379:6379
    volumes:
      - broker:/data

  worker:
    <<: *worker
    command: shardmill worker --queues cpu --root /data

  gpu-worker:
    <<: *worker
    command: shardmill worker --queues gpu --device cpu --root /data

  flower:
    <<: *shardmill
    command: shardmill flower --host 0.0.0.0 --port 5555
    environment:
      <<: *broker
      SHARDMILL_FLOWER_PASSWORD: ${SHARDMILL_FLOWER_PASSWORD:?Choose a password for Flower}
    ports:
      - 127.0.0.1:5555:5555

volumes:
  broker:
  data:
  models:
