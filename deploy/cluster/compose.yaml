# The whole cluster on one machine, to try its configuration. In earnest, each node has a machine of its own.
#   export CLICKHOUSE_PASSWORD=... CLUSTER_SECRET=...
#   export TRUEPATH_CLICKHOUSE="http://truepath:$CLICKHOUSE_PASSWORD@localhost:8123/truepath?cluster=truepath"

x-keeper: &keeper
  image: clickhouse/clickhouse-keeper:26.12
  volumes: ["./keeper.xml:/etc/clickhouse-keeper/keeper_config.xml:ro"]

x-secrets: &secrets
  CLICKHOUSE_USER: truepath
  CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:?choose a password}
  CLUSTER_SECRET: ${CLUSTER_SECRET:?choose a secret for the nodes to share}

x-node: &node
  image: clickhouse/clickhouse-server:26.12
  depends_on: [keeper-1, keeper-2, keeper-3]
  ulimits:
    nofile: {soft: 262144, hard: 262144}
  volumes:
    - ./cluster.xml:/etc/clickhouse-server/config.d/cluster.xml:ro
    - ../clickhouse/logs.xml:/etc/clickhouse-server/config.d/logs.xml:ro
  healthcheck:
    test: [CMD, wget, --quiet, --spider, "http://127.0.0.1:8123/ping"]
    interval: 5s
    retries: 24

services:
  keeper-1: {<<: *keeper, environment: {KEEPER_ID: "1"}}
  keeper-2: {<<: *keeper, environment: {KEEPER_ID: "2"}}
  keeper-3: {<<: *keeper, environment: {KEEPER_ID: "3"}}
  clickhouse-1a:
    <<: *node
    hostname: clickhouse-1a
    environment: {<<: *secrets, SHARD: "1", REPLICA: a}
    ports: ["127.0.0.1:8123:8123"]
  clickhouse-1b:
    <<: *node
    hostname: clickhouse-1b
    environment: {<<: *secrets, SHARD: "1", REPLICA: b}
  clickhouse-1c:
    <<: *node
    hostname: clickhouse-1c
    environment: {<<: *secrets, SHARD: "1", REPLICA: c}
  clickhouse-2a:
    <<: *node
    hostname: clickhouse-2a
    environment: {<<: *secrets, SHARD: "2", REPLICA: a}
  clickhouse-2b:
    <<: *node
    hostname: clickhouse-2b
    environment: {<<: *secrets, SHARD: "2", REPLICA: b}
  clickhouse-2c:
    <<: *node
    hostname: clickhouse-2c
    environment: {<<: *secrets, SHARD: "2", REPLICA: c}
