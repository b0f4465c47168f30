# fraudgate on one host. docs/deploy.md explains it.
#
#   echo "REDIS_PASSWORD=$(openssl rand -hex 24)" > .env
#   docker compose --profile demo up --build --detach --scale screen=2
name: fraudgate

x-service: &service
  restart: unless-stopped
  logging: {driver: local}  # rotates

x-fraudgate: &fraudgate
  <<: *service
  build:
    context: .
    args:
      PACKAGES: ${PACKAGES:-}  # what your model needs; set it in .env
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    FRAUDGATE_CONFIG: /app/fraudgate.toml
    FRAUDGATE_KAFKA__BROKERS: kafka:19092
    FRAUDGATE_REDIS__URL: redis://:${REDIS_PASSWORD:?put one in .env}@redis:6379/0
    FRAUDGATE_CONSOLE__HOST: 0.0.0.0
    FRAUDGATE_CONSOLE__PORT: 8400
    FRAUDGATE_SERVE__HOST: 0.0.0.0
    FRAUDGATE_SERVE__PORT: 8500
    FRAUDGATE_TELEMETRY__HOST: 0.0.0.0
    FRAUDGATE_TELEMETRY__PORT: 9400
  volumes:
    - &config ./config/compose.toml:/app/fraudgate.toml:ro
    - data:/app/data
    - models:/app/models

x-process: &process
  <<: *fraudgate
  stop_grace_period: 15s
  depends_on:
    init: {condition: service_completed_successfully}
    redis: {condition: service_healthy}
  healthcheck:
    # Not /readyz, which fails until the first policy is published.
    test:
      - CMD
      - python
      - -c
      - from urllib.request import urlopen; urlopen("http://127.0.0.1:9400/healthz")
    interval: 10s
    timeout: 5s
    start_period: 30s

services:
  kafka:
    <<: *service
    image: apache/kafka:4.4.0
    environment:
      CLUSTER_ID: ZnJhdWRnYXRlLWRvY2tlcg  # a name, not a secret
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LISTENERS: HOST://0.0.0.0:9092,INSIDE://0.0.0.0:19092,CONTROLLER://kafka:19093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INSIDE://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 60s
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/19092"]
      interval: 5s
      start_period: 120s

  redis:
    <<: *service
    image: redis:8
    command: [redis-server, --dir, /data, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s

  init:
    <<: *fraudgate
    command: [init]
    restart: on-failure
    depends_on:
      kafka: {condition: service_healthy}

  screen:
    <<: *process
    command: [screen]
    volumes: [*config, "models:/app/models:ro"]

  serve:
    <<: *process
    command: [serve]
    ports: ["127.0.0.1:8500:8500"]
    volumes: [*config, "data:/app/data", "models:/app/models:ro"]  # data has tokens and its buffer

  collect:
    <<: *process
    command: [collect]

  recalibrate:
    <<: *process
    command: [recalibrate]

  console:
    <<: *process
    command: [console]
    ports: ["127.0.0.1:8400:8400"]

  traffic:
    <<: *fraudgate
    profiles: [demo]
    command: [traffic]
    depends_on:
      screen: {condition: service_healthy}

volumes:
  kafka:
  redis:
  data:
  models:
