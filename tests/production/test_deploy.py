"""The files in deploy/, checked by their own programs' validators. No container is started."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.support import cli_json
from truepath_console.tokens import Keyring

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def deploy(tmp_path):
    return Path(shutil.copytree(DEPLOY, tmp_path / "deploy", ignore=shutil.ignore_patterns(".env", "secrets")))


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)


def test_compose_is_refused_until_setup_has_made_its_secrets(deploy, tmp_path, program):
    compose = program("docker-compose")
    assert "setup.sh" in run(compose, "config", cwd=deploy).stderr
    # In place of a container, `docker compose run --rm --no-deps -T truepath ...` runs the command here.
    docker = tmp_path / "docker"
    docker.write_text(f'#!/bin/sh\n[ "$2" = run ] || exit 0\nshift 6\nexec {sys.executable} -m truepath_console "$@"\n')
    docker.chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "XDG_DATA_HOME": str(tmp_path)}

    first = run(deploy / "setup.sh", env=env, check=True)
    passwords = (deploy / ".env").read_text()
    again = run(deploy / "setup.sh", env=env, check=True)

    assert "tp_admin_" in first.stdout
    assert "tp_" not in again.stdout
    assert (deploy / ".env").read_text() == passwords
    assert not any((deploy / name).stat().st_mode & 0o077 for name in (".env", "secrets"))
    assert Keyring(tmp_path / "truepath" / "tokens").find((deploy / "secrets/prometheus-token").read_text())
    services = yaml.safe_load(run(compose, "config", cwd=deploy, check=True).stdout)["services"]
    assert services.keys() == {"clickhouse", "truepath", "prometheus", "provisioning", "grafana"}
    assert all("127.0.0.1" in str(port) for each in services.values() for port in each.get("ports", ()))
    command = [tmp_path / "out" if word == "/provisioning" else word for word in services["provisioning"]["command"]]
    assert any("datasources" in name for name in cli_json(*command)["files"])


def test_the_clusters_files_agree(deploy, program):
    secrets = {"CLICKHOUSE_PASSWORD": "a", "CLUSTER_SECRET": "b", "PATH": os.environ["PATH"]}
    config = run(program("docker-compose"), "config", cwd=deploy / "cluster", env=secrets, check=True)
    services = yaml.safe_load(config.stdout)["services"]
    cluster, keeper = (ElementTree.parse(deploy / "cluster" / name) for name in ("cluster.xml", "keeper.xml"))
    assert {each.text for each in cluster.iter("host")} == services.keys()
    for number, shard in enumerate(cluster.iterfind("remote_servers/truepath/shard"), start=1):
        assert {services[each.text]["environment"]["SHARD"] for each in shard.iter("host")} == {str(number)}
    for server in keeper.iter("server"):
        assert services[server.findtext("hostname")]["environment"]["KEEPER_ID"] == server.findtext("id")
    assert ElementTree.parse(deploy / "clickhouse" / "logs.xml").find("text_log").get("remove")


def test_prometheus_accepts_its_configuration(deploy, program):
    (deploy / "token").write_text("token")
    run(program("promtool"), "check", "config", deploy / "prometheus.yaml", check=True)


def test_systemd_accepts_the_unit(deploy, program):
    unit = deploy / "truepath.service"
    unit.write_text(unit.read_text().replace("/opt/truepath/bin/truepath", sys.executable))
    assert "truepath.service" not in run(program("systemd-analyze"), "verify", unit, check=True).stderr
