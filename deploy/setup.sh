#!/bin/sh
# Makes the passwords and tokens that compose.yaml needs. It keeps any that exist, so it is safe to run again.
set -eu
cd "$(dirname "$0")"
umask 077
mkdir -p secrets
touch secrets/truepath.env .env

for name in CLICKHOUSE_PASSWORD GRAFANA_PASSWORD GRAFANA_SECRET_KEY; do
  grep -q "^$name=" .env || echo "$name=$(od -An -N24 -tx1 /dev/urandom | tr -d ' \n')" >> .env
done

tokens() { docker compose run --rm --no-deps -T truepath tokens "$@"; }

docker compose build truepath
existing=$(tokens list)
echo "$existing" | grep -q '^admin ' || tokens create
if [ ! -s secrets/prometheus-token ] || ! echo "$existing" | grep -q '^prometheus '; then
  if echo "$existing" | grep -q '^prometheus '; then tokens revoke prometheus; fi
  tokens create --scope read --name prometheus | grep -o 'tp_read_[0-9a-f]*' > secrets/prometheus-token
  # Prometheus runs as another user. The folder keeps everyone else out.
  chmod 644 secrets/prometheus-token
fi

echo "Grafana's user is admin, and its password is in $PWD/.env. Start everything with: docker compose up -d"
