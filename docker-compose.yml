# Apache Kafka, an ingress, two workers and the delivery role on one host. See docs/commands.md for its two secrets.
name: somgate

x-bus: &bus
  SOMGATE_KAFKA: kafka:19092
  SOMGATE_SIGNING_KEY: ${SOMGATE_SIGNING_KEY:?set it to the output of openssl rand -hex 32}
  SOMGATE_METRICS_TOKEN: ${SOMGATE_METRICS_TOKEN:-} # without it, only the admin reads metrics, and only the ingress's

x-role: &role
  build: .
  init: true
  restart: unless-stopped # a worker exits on any doubt, and expects to be started again
  stop_grace_period: 20s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    kafka:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8080/readyz')"]
    interval: 10s
    timeout: 5s
    start_period: 2m

x-worker: &worker
  <<: *role
  command: [worker]
  environment:
    <<: *bus
    SOMGATE_WORKER_PORT: "8080"
    SOMGATE_SESSION_TIMEOUT_SECONDS: "2.5"

services:
  kafka:
    image: apache/kafka:4.2.2 # see "Kafka version" in docs/clusters.md before raising it
    restart: unless-stopped
    stop_grace_period: 30s
    ports: ["127.0.0.1:9092:9092"] # it has no authentication, so only this host may reach it
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: "1" # no replica would hold what a power cut takes from the page cache
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: "1"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
      KAFKA_TRANSACTION_MAX_TIMEOUT_MS: "60000" # bounds how long a direct producer can hold a partition
      KAFKA_BROKER_SESSION_TIMEOUT_MS: "2000" # or a broker that was killed waits out its own session of 9 s
      KAFKA_BROKER_HEARTBEAT_INTERVAL_MS: "500"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: "0"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: "1000" # the least SOMGATE_SESSION_TIMEOUT_SECONDS
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 15s
      timeout: 15s
      start_period: 1m

  ingress:
    <<: *role
    command: [ingress]
    ports: ["127.0.0.1:8080:8080"] # plain HTTP: put TLS in front before opening it
    environment:
      <<: *bus
      SOMGATE_PORT: "8080"
      SOMGATE_ADMIN_TOKEN: ${SOMGATE_ADMIN_TOKEN:?set it to the output of openssl rand -hex 32}
      # See docs/sign-in.md. An empty one counts as unset.
      SOMGATE_OIDC_ISSUER: ${SOMGATE_OIDC_ISSUER:-}
      SOMGATE_OIDC_CLIENT_ID: ${SOMGATE_OIDC_CLIENT_ID:-}
      SOMGATE_OIDC_CLIENT_SECRET: ${SOMGATE_OIDC_CLIENT_SECRET:-}
      SOMGATE_OIDC_REDIRECT_URI: ${SOMGATE_OIDC_REDIRECT_URI:-}
      SOMGATE_OIDC_GROUPS: ${SOMGATE_OIDC_GROUPS:-}
      SOMGATE_OIDC_GROUPS_CLAIM: ${SOMGATE_OIDC_GROUPS_CLAIM:-}
      SOMGATE_OIDC_SCOPE: ${SOMGATE_OIDC_SCOPE:-}
      SOMGATE_OIDC_SESSION_SECONDS: ${SOMGATE_OIDC_SESSION_SECONDS:-}

  # Two services rather than two replicas, because each needs a volume of its own.
  worker-1:
    <<: *worker
    volumes: ["worker-1:/data"]

  worker-2:
    <<: *worker
    volumes: ["worker-2:/data"]

  delivery:
    <<: *role
    command: [delivery]
    volumes: ["delivery:/data"]
    environment:
      <<: *bus
      SOMGATE_DELIVERY_PORT: "8080"
      SOMGATE_PUSH_ALLOW: ${SOMGATE_PUSH_ALLOW:-}
      SOMGATE_SESSION_TIMEOUT_SECONDS: "2.5"

volumes:
  delivery:
  kafka:
  worker-1:
  worker-2:
