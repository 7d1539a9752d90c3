"""Stands in for a ClickHouse server in tests: the part of its HTTP interface that the driver uses, over chDB.

    python -m tests.production.front FOLDER [PORT]

Its cluster, `pair`, is two shards that are both this engine. So Distributed tables really plan and merge a query over
two shards, and every span is read twice. Replication and ON CLUSTER need a server, and are left out of each statement.

It needs only chdb, so an older release of the engine can run it too. POST /faults with JSON makes it misbehave:
`hide` is a condition for the spans that a lagging replica lacks, `hide_share` the share of queries which that replica
answers, `down` refuses everything, and `version` is what it claims to be.
"""

import base64
import json
import os
import random
import re
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import chdb

USER, PASSWORD = "tester", "front-p@ss/word"
TRANSPORT = {"database", "query", "query_id", "wait_end_of_query", "client_protocol_version", "enable_http_compression"}
TRANSPORT |= {"send_progress_in_http_headers", "http_headers_progress_interval_ms"}

faults = {}
idle = {}


def quoted(text):
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'") + "'"


def run(sql, parameters):
    """Connections are kept by database and settings, as both belong to a connection."""
    settings = {name: value for name, value in parameters.items() if name not in TRANSPORT}
    if faults.get("hide") and random.random() < faults.get("hide_share", 1):
        settings["additional_table_filters"] = f"{{'spans': {quoted('NOT (' + faults['hide'] + ')')}}}"
    pool = idle.setdefault((parameters.get("database"), *sorted(settings.items())), [])
    try:
        connection = pool.pop()
    except IndexError:
        connection = chdb.connect(f"{folder}/engine?format_schema_path={folder}&config-file={folder}/config.xml")
        if "database" in parameters:
            connection.query(f"USE {parameters['database']}")
        for name, value in settings.items():
            connection.query(f"SET {name} = {value if value.startswith('{') else quoted(value)}")
    try:
        return connection.query(sql, "TabSeparated").bytes() or b""
    finally:
        pool.append(connection)


def answer(parameters, body):
    text = parameters["query"].encode() + b"\n" + body if "query" in parameters else body
    if insert := re.match(rb"(INSERT INTO \S+) FORMAT (\w+)\n", text):
        with tempfile.NamedTemporaryFile(dir=folder) as file:
            file.write(text[insert.end() :])
            file.flush()
            return run(f"{insert[1].decode()} FROM INFILE '{file.name}' FORMAT {insert[2].decode()}", parameters)
    sql = re.sub(r" ON CLUSTER 'pair'|^SYSTEM SYNC REPLICA .*", "", text.decode()) or "SELECT 1 FORMAT Null"
    sql = re.sub(r"Replicated(\w*MergeTree)\('.*?', '.*?'(?:, )?", r"\1(", sql)
    return run(sql.replace("version()", quoted(faults["version"])) if "version" in faults else sql, parameters)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        url, body = urlsplit(self.path), self.body()
        if body is None:
            self.close_connection = True
        elif url.path == "/faults":
            faults.clear()
            faults.update(json.loads(body))
            random.seed(body)
            self.reply(200, b"")
        elif faults.get("down"):
            self.close_connection = True
        elif self.headers["Authorization"] != "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode():
            self.reply(403, b"Code: 516. DB::Exception: Authentication failed. (AUTHENTICATION_FAILED)", "516")
        else:
            try:
                result = answer(dict(parse_qsl(url.query)), body)
            except Exception as error:
                code = re.search(r"Code: (\d+)", str(error))
                self.reply(500, str(error).encode(), code[1] if code else "1")
            else:
                self.reply(200, result)

    def body(self):
        """None if the client died half way, in which case a server runs nothing either."""
        if "Content-Length" in self.headers:
            body = self.rfile.read(size := int(self.headers["Content-Length"]))
            return body if len(body) == size else None
        chunks = []
        while line := self.rfile.readline():
            chunks.append(self.rfile.read(size := int(line, 16)))
            self.rfile.readline()
            if not size:
                return b"".join(chunks)
        return None

    def reply(self, status, body, code=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if code:
            self.send_header("X-ClickHouse-Exception-Code", code)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Front(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *_):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*_)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    server = Front(("127.0.0.1", int(sys.argv[2]) if sys.argv[2:] else 0), Handler)
    shard = f"<shard><replica><host>127.0.0.1</host><port>{server.server_port}</port></replica></shard>"
    config = f"<tcp_port>{server.server_port}</tcp_port><remote_servers><pair>{shard * 2}</pair></remote_servers>"
    (folder / "config.xml").write_text(f"<clickhouse>{config}</clickhouse>")
    run("SELECT 1", {})
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()  # It ends with whatever started it.
    os._exit(0)
