# Run ./setup.sh once, then: docker compose up -d
# Ports are published on loopback only. Put TLS in front before you open them: see docs/security.md.

x-service: &service
  restart: unless-stopped
  logging: {driver: json-file, options: {max-size: 20m, max-file: "3"}}

x-truepath: &truepath
  image: truepath:local
  build: {context: .., dockerfile: deploy/Dockerfile}
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  clickhouse:
    <<: *service
    image: clickhouse/clickhouse-server:26.12
    environment:
      CLICKHOUSE_USER: truepath
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?run ./setup.sh first}
    ulimits:
      nofile: {soft: 262144, hard: 262144}
    volumes:
      - clickhouse:/var/lib/clickhouse
      - ./clickhouse/logs.xml:/etc/clickhouse-server/config.d/logs.xml:ro
    healthcheck:
      test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
      interval: 5s
      retries: 24

  truepath:
    <<: [*service, *truepath]
    depends_on:
      clickhouse: {condition: service_healthy}
    # Add your own TRUEPATH_* settings there, such as TRUEPATH_NOTIFY and TRUEPATH_KEEP_SPANS.
    env_file: secrets/truepath.env
    environment:
      TRUEPATH_CLICKHOUSE: http://truepath:${CLICKHOUSE_PASSWORD:?run ./setup.sh first}@clickhouse:8123/truepath
      TRUEPATH_TEMPLATES: /templates
      TRUEPATH_PUBLIC_URL: ${TRUEPATH_PUBLIC_URL:-http://localhost:4318}
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    volumes:
      - truepath:/data
      - ./templates:/templates:ro
    stop_grace_period: 60s

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    volumes:
      - prometheus:/prometheus
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ./secrets/prometheus-token:/etc/prometheus/token:ro

  # Writes this release's dashboards and alert rules, then exits.
  provisioning:
    <<: *truepath
    command: [grafana, export, /provisioning, --prometheus-url, "http://prometheus:9090"]
    environment:
      TRUEPATH_PUBLIC_URL: ${TRUEPATH_PUBLIC_URL:-http://localhost:4318}
    volumes: ["provisioning:/provisioning"]

  grafana:
    <<: *service
    image: grafana/grafana:13.4.0
    depends_on:
      provisioning: {condition: service_completed_successfully}
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run ./setup.sh first}
      GF_SECURITY_SECRET_KEY: ${GRAFANA_SECRET_KEY:?run ./setup.sh first}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - provisioning:/etc/grafana/provisioning:ro

volumes:
  clickhouse:
  truepath:
  prometheus:
  provisioning:
  grafana:
