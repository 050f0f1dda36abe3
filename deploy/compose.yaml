# ./make-env && docker compose up --detach --build
name: meterhouse

x-proxy: &proxy
  restart: unless-stopped
  init: true
  env_file: .env
  environment:
    # Of .env, these are not for the proxy.
    CLICKHOUSE_ADMIN_PASSWORD: ""
    GRAFANA_PASSWORD: ""
    METERHOUSE_CONFIG: /etc/meterhouse.toml
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318/v1/traces
    OTEL_TRACES_SAMPLER: parentbased_traceidratio
    OTEL_TRACES_SAMPLER_ARG: "0.1"
  stop_grace_period: 2m
  depends_on:
    clickhouse: { condition: service_healthy }
    valkey: { condition: service_healthy }

x-often: &often { interval: 5s, timeout: 3s, retries: 30 }

services:
  proxy:
    <<: *proxy
    build: { context: .., dockerfile: deploy/Dockerfile, args: { EMBEDDED: "no" } }
    ports: ["127.0.0.1:4100:4100"]
    volumes: ["journal:/data", "./meterhouse.toml:/etc/meterhouse.toml:ro"]

  # Another replica, with the local model: docker compose --profile gpu up
  proxy-gpu:
    <<: *proxy
    profiles: [gpu]
    build: { context: .., dockerfile: deploy/Dockerfile, target: gpu, args: { EMBEDDED: "no" } }
    ports: ["127.0.0.1:4102:4100"]
    volumes: ["journal-gpu:/data", "./meterhouse.toml:/etc/meterhouse.toml:ro"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  clickhouse:
    image: clickhouse/clickhouse-server:26.8.36.3
    restart: unless-stopped
    environment:
      WRITER_PASSWORD: ${CLICKHOUSE_PASSWORD:?run ./make-env}
      READER_PASSWORD: ${CLICKHOUSE_READER_PASSWORD:?run ./make-env}
      # The image's own administrator, for backups.
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_ADMIN_PASSWORD:?run ./make-env}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse-users.xml:/etc/clickhouse-server/users.d/meterhouse.xml:ro
    ulimits: { nofile: 262144 }
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:8123/ping"]

  # It saves nothing, since a Valkey that restarts is rebuilt from ClickHouse in any case.
  valkey:
    image: valkey/valkey:9.1.2-alpine
    restart: unless-stopped
    command: [valkey-server, --save, "", --maxmemory-policy, noeviction, --requirepass, "${VALKEY_PASSWORD:?run ./make-env}"]
    environment:
      REDISCLI_AUTH: ${VALKEY_PASSWORD}
    healthcheck:
      <<: *often
      test: [CMD-SHELL, "valkey-cli ping | grep -q PONG"]

  dashboards:
    build: { context: .., dockerfile: deploy/Dockerfile, args: { EMBEDDED: "no", EXTRAS: grafana } }
    command: [grafana, export, ., --dashboards-path, /meterhouse/dashboards, --clickhouse-url, "http://grafana@clickhouse:8123/meterhouse"]
    volumes: ["dashboards:/data"]
    healthcheck: { disable: true }

  grafana:
    image: grafana/grafana:13.2.3
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./make-env}
      GF_PLUGINS_PREINSTALL_SYNC: grafana-clickhouse-datasource@4.20.0
      GF_PATHS_PROVISIONING: /meterhouse/provisioning
      CLICKHOUSE_READER_PASSWORD: ${CLICKHOUSE_READER_PASSWORD}
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["grafana:/var/lib/grafana", "dashboards:/meterhouse:ro"]
    depends_on:
      dashboards: { condition: service_completed_successfully }
      clickhouse: { condition: service_healthy }
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]

  # It keeps traces in memory, and has no sign-in.
  jaeger:
    image: jaegertracing/jaeger:2.19.0
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *often
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:16686/"]

volumes:
  clickhouse:
  dashboards:
  grafana:
  journal:
  journal-gpu:
