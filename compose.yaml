# A cluster in containers: `docker compose up --wait`. docs/deploying.md has the rest.

x-dunlin: &dunlin
  image: dunlin:${DUNLIN_TAG:-local}
  pull_policy: never
  volumes: ["home:/var/lib/dunlin:ro"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-after-init: &after-init
  init: { condition: service_completed_successfully }
  init-ha: { condition: service_completed_successfully, required: false }

x-health: &health
  interval: 2s
  timeout: 3s
  start_period: 60s

x-service: &service
  <<: *dunlin
  restart: unless-stopped
  # So that `down` stops a service while it can still reach NATS.
  depends_on: { <<: *after-init, nats: { condition: service_started } }
  environment: &environment
    DUNLIN_METRICS_LISTEN: 0.0.0.0:9464
    DUNLIN_OTLP_ENDPOINT: ${DUNLIN_OTLP_ENDPOINT:-}
    DUNLIN_LOG_FORMAT: json
  healthcheck: { <<: *health, test: [CMD, dunlin, ready] }

x-controller: &controller
  <<: *service
  command: [controller]
  environment:
    <<: *environment
    # Each of these is passed on from the shell, if it is set there.
    DUNLIN_RESULTS_SIZE:
    DUNLIN_OBJECT_STORE:
    DUNLIN_S3_ENDPOINT:
    DUNLIN_S3_REGION:
    DUNLIN_S3_ACCESS_KEY:
    DUNLIN_S3_SECRET_KEY:

x-server: &server
  user: "10001:10001"
  cap_drop: [ALL]
  restart: unless-stopped
  depends_on: *after-init

x-nats: &nats
  <<: *server
  image: ${DUNLIN_BASES:-library}/nats:2.10-alpine
  volumes: ["home:/var/lib/dunlin"]
  # BusyBox's wget would send even this request through a proxy, since it ignores `no_proxy`.
  healthcheck: { <<: *health, test: [CMD, wget, -Y, "off", -q, -O, /dev/null, "http://127.0.0.1:8222/healthz?js-server-only=true"] }

services:
  # Generates the passwords, once, and writes every other container's settings.
  init:
    <<: *dunlin
    build: { context: ., args: { BASES: "${DUNLIN_BASES:-library}" } }
    command: [init, --host=nats, --keep-hosts, --redis-host=redis, --no-tls]
    volumes: ["home:/var/lib/dunlin"]

  nats:
    <<: *nats
    command: [nats-server, --config, /var/lib/dunlin/nats.conf, --http_port, "8222"]
    ports: ["127.0.0.1:${DUNLIN_PORT:-4222}:4222"]

  redis:
    <<: *server
    image: ${DUNLIN_BASES:-library}/redis:7.2-alpine
    command: [redis-server, /var/lib/dunlin/redis.conf]
    volumes: ["home:/var/lib/dunlin:ro"]
    healthcheck: { <<: *health, test: [CMD-SHELL, "redis-cli ping 2>&1 | grep -q NOAUTH"] }

  controller:
    <<: *controller

  # It starts as root only to become two users: `dunlin` itself, and `nobody` for its tasks, which
  # therefore cannot read the credentials.
  agent:
    <<: *service
    command: [agent, --run-as=dunlin]
    user: root
    cap_add: [DAC_OVERRIDE, KILL, SETGID, SETUID]
    deploy: { replicas: 3 }
    depends_on:
      <<: *after-init
      controller: { condition: service_started }
      redis: { condition: service_started }

  log-collector:
    <<: *service
    command: [log-collector]

  labeller:
    <<: *service
    command: [labeller]

  trainer:
    <<: *service
    command: [trainer]

  dashboard:
    <<: *service
    command: [dashboard, --listen=0.0.0.0:8420]
    ports: ["127.0.0.1:${DUNLIN_DASHBOARD_PORT:-8420}:8420"]

  # `docker compose run --rm cli ARGS` is `dunlin ARGS`.
  cli:
    <<: *dunlin
    profiles: [cli]
    # A program that runs as process 1 ignores Ctrl-C and SIGTERM unless it handles them.
    init: true
    working_dir: /tmp

  # The profile `sites`: for a cluster that sends work to others.
  gateway:
    <<: *service
    profiles: [sites]
    command: [gateway]

  # The profile `ha`: three NATS servers and two controllers.
  init-ha:
    <<: *dunlin
    profiles: [ha]
    command: [init, "--host=nats,nats-2,nats-3", --redis-host=redis, --no-tls]
    volumes: ["home:/var/lib/dunlin"]
    depends_on: { init: { condition: service_completed_successfully } }

  nats-2:
    <<: *nats
    profiles: [ha]
    command: [nats-server, --config, /var/lib/dunlin/nats-2.conf, --http_port, "8222"]

  nats-3:
    <<: *nats
    profiles: [ha]
    command: [nats-server, --config, /var/lib/dunlin/nats-3.conf, --http_port, "8222"]

  controller-2:
    <<: *controller
    profiles: [ha]

  # The profile `observe`.
  otel-collector:
    profiles: [observe]
    image: otel/opentelemetry-collector:0.111.0
    restart: unless-stopped
    volumes: ["./deploy/otel-collector.yaml:/etc/otelcol/config.yaml:ro"]

  prometheus:
    profiles: [observe]
    image: prom/prometheus:v2.55.1
    restart: unless-stopped
    volumes: ["./deploy/prometheus.yaml:/etc/prometheus/prometheus.yml:ro", "prometheus:/prometheus"]

  # It shows only figures, to anyone on this host, and has no account that could change it.
  grafana:
    profiles: [observe]
    image: grafana/grafana:11.3.0
    restart: unless-stopped
    ports: ["127.0.0.1:${DUNLIN_GRAFANA_PORT:-3000}:3000"]
    volumes: ["./deploy/grafana:/etc/grafana/provisioning:ro"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"

volumes:
  home:
  prometheus:
