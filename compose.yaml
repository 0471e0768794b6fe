# A cluster in containers. `./run images` builds the images; docs/operating.md has the rest.

x-dunlin: &dunlin
  image: dunlin:${DUNLIN_TAG:-local}
  # Only root can read the credentials here, and tasks run as nobody.
  volumes: ["home:/var/lib/dunlin:ro"]
  depends_on:
    init: { condition: service_completed_successfully }

x-service: &service
  <<: *dunlin
  restart: unless-stopped

services:
  # Generates the passwords, once, and writes every other container's settings.
  init:
    image: dunlin:${DUNLIN_TAG:-local}
    command: [init, --host, nats, --redis-host, redis, --no-tls]
    volumes: ["home:/var/lib/dunlin"]

  nats:
    <<: *service
    image: dunlin-nats:${DUNLIN_TAG:-local}
    command: [--config, /var/lib/dunlin/nats.conf]
    volumes: ["home:/var/lib/dunlin"]
    ports: ["127.0.0.1:${DUNLIN_PORT:-4222}:4222"]

  redis:
    <<: *service
    image: dunlin-redis:${DUNLIN_TAG:-local}
    command: [/var/lib/dunlin/redis.conf]

  controller:
    <<: *service
    command: [controller]

  agent:
    <<: *service
    command: [agent]
    deploy: { replicas: 3 }

  log-collector:
    <<: *service
    command: [log-collector]

  labeller:
    <<: *service
    command: [labeller]

  trainer:
    <<: *service
    command: [trainer]

  # `docker compose run --rm cli ARGS` is `dunlin ARGS`.
  cli:
    <<: *dunlin
    profiles: [cli]
    working_dir: /tmp

volumes:
  home:
