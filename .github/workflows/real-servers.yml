name: Real servers

on: [push, pull_request]

permissions:
  contents: read

jobs:
  suite:
    name: The suite, on ClickHouse ${{ matrix.clickhouse }} and Grafana
    runs-on: ubuntu-latest
    timeout-minutes: 40
    strategy:
      fail-fast: false
      matrix:
        clickhouse: ["25.8", latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - run: sudo apt-get update && sudo apt-get install -y --no-install-recommends prometheus
      - name: Start ClickHouse and Grafana
        env:
          VERSION: ${{ matrix.clickhouse }}
        run: |
          password=$(openssl rand -hex 16)
          echo "::add-mask::$password"
          docker run -d -p 127.0.0.1:8123:8123 --ulimit nofile=262144:262144 \
            -e CLICKHOUSE_USER=truepath -e CLICKHOUSE_PASSWORD="$password" \
            -v "$PWD/deploy/clickhouse/logs.xml:/etc/clickhouse-server/config.d/logs.xml:ro" \
            "clickhouse/clickhouse-server:$VERSION"
          docker run -d -p 127.0.0.1:3000:3000 -e GF_SECURITY_ADMIN_PASSWORD="$password" grafana/grafana:latest
          curl -fsS --retry 60 --retry-delay 2 --retry-all-errors http://127.0.0.1:8123/ping http://127.0.0.1:3000/api/health
          curl -fsS -u "admin:$password" http://127.0.0.1:3000/api/datasources \
            --json '{"name": "Prometheus", "type": "prometheus", "access": "proxy", "url": "http://localhost:9090"}'
          echo "TRUEPATH_TEST_CLICKHOUSE=http://truepath:$password@127.0.0.1:8123" >> "$GITHUB_ENV"
          echo "TRUEPATH_TEST_GRAFANA_URL=http://admin:$password@127.0.0.1:3000" >> "$GITHUB_ENV"
      - run: make lint test

  cluster:
    name: The store's tests, on a cluster
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - name: Start the cluster
        run: |
          password=$(openssl rand -hex 16)
          echo "::add-mask::$password"
          CLICKHOUSE_PASSWORD=$password CLUSTER_SECRET=$(openssl rand -hex 16) \
            docker compose -f deploy/cluster/compose.yaml up --wait
          echo "TRUEPATH_TEST_CLICKHOUSE=http://truepath:$password@127.0.0.1:8123?cluster=truepath" >> "$GITHUB_ENV"
      - run: make test ARGS=tests/production

  compose:
    name: Compose, from a span to Grafana
    runs-on: ubuntu-latest
    timeout-minutes: 20
    defaults:
      run: {working-directory: deploy}
    steps:
      - uses: actions/checkout@v4
      - run: ./setup.sh > /dev/null && docker compose up -d
      - name: Follow a span, and find the dashboards
        run: |
          curl -fsS --retry 60 --retry-delay 2 --retry-all-errors http://127.0.0.1:4318/healthz http://127.0.0.1:3000/api/health
          TRUEPATH_TOKEN=$(docker compose exec -T truepath truepath tokens create --scope admin --name ci | grep -o 'tp_admin_[0-9a-f]*')
          export TRUEPATH_TOKEN
          sleep 20
          docker compose exec -T -e TRUEPATH_TOKEN truepath truepath doctor
          docker compose exec -T prometheus promtool query instant http://localhost:9090 'up == 1' | grep truepath
          curl -fsS -u "admin:$(sed -n 's/^GRAFANA_PASSWORD=//p' .env)" 'http://127.0.0.1:3000/api/search' | grep truepath-fidelity
      - name: Validate the Collector's configuration
        run: |
          docker run --rm -e TRUEPATH_ENDPOINT=http://localhost:14318 -e TRUEPATH_TOKEN=unused \
            -v "$PWD/otel-collector.yaml:/config.yaml:ro" otel/opentelemetry-collector-contrib:latest validate --config /config.yaml
      - if: failure()
        run: docker compose logs
