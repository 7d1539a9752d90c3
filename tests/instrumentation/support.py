"""A scriptable OTLP receiver, real agent processes, and ways to look at spans."""

import json
import socket
import subprocess
import sys
import textwrap
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import truepath
from tests.support import environment
from truepath import wire
from truepath.testing import decode

CARD, API_KEY, PASSWORD = "4111111111111111", "sk-proj-Zx81kQ0vB7mN2pL5tR9wY3cA", "correct-horse-9"


class Sink:
    """Receives on a port that it owns. `answer(body)` gives (status, headers[, content]); 200 keeps the request."""

    def __init__(self):
        self.bodies, self.attempts = [], []
        self.answer = lambda body: (200, {})
        self.request = threading.local()
        sink = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"]))
                sink.attempts.append((self.path, self.headers))
                sink.request.headers = self.headers
                status, headers, *content = sink.answer(body)
                if status == 200:
                    sink.bodies.append(body)
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"".join(content))

            def log_message(self, *_):
                pass

        # Bound but not listening: the port is ours, and refuses connections until `listen`.
        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False)
        self.server.server_bind()
        self.server.handle_error = lambda *_: None
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self._thread = threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True)

    def listen(self):
        self.server.server_activate()
        self._thread.start()
        return self

    __enter__ = listen

    def __exit__(self, *_):
        if self._thread.is_alive():
            self.server.shutdown()
        self.server.server_close()

    @property
    def spans(self):
        return [span for body in self.bodies for span in decode(body)]


def reserved_port():
    """A socket that holds a port and refuses connections."""
    holder = socket.socket()
    holder.bind(("127.0.0.1", 0))
    return holder


def launch(code, url, folder, *arguments, **env):
    """Starts a Python program that sends to `url` and spools in `folder`."""
    script = folder / f"agent_{abs(hash(code))}.py"
    if not script.exists():
        script.write_text("import truepath\n" + textwrap.dedent(code))
    env = environment(TRUEPATH_ENDPOINT=url, TRUEPATH_SPOOL_DIR=str(folder / "spool"), **env)
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, script, *map(str, arguments)], env=env, text=True, **pipes)


def finish(process, given=None):
    """Its output and its complaints."""
    try:
        output, errors = process.communicate(given, timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0 and "Traceback" not in errors and "tracing failed" not in errors, errors
    return output, errors


def execute(code, url, folder, *arguments, **env):
    return finish(launch(code, url, folder, *arguments, **env))


def one(spans, name):
    (span,) = [span for span in spans if span.name.rpartition(" ")[2] == name]
    return span


def arguments(span):
    return json.loads(span.attributes[wire.TOOL_ARGUMENTS])


def result(span):
    return json.loads(span.attributes[wire.TOOL_RESULT])


def run_ids(spans):
    return {span.attributes.get(wire.RUN_ID) for span in spans}


def adds_up(spans):
    """Whether every part that is named has closed with as many spans as it counted, each sent once."""
    parts = [span.attributes[wire.PARTS].split(",") for span in spans]
    counts = [(p[0], s.attributes[wire.COUNT]) for p, s in zip(parts, spans, strict=True) if wire.COUNT in s.attributes]
    have = Counter(own for own, *_ in parts)
    named = {part for each in parts for part in each}
    distinct = len({span.span_id for span in spans}) == len(spans)
    return bool(spans) and distinct and sorted(counts) == sorted((part, have[part]) for part in named)


def comes_after(later, earlier):
    """By the causal clock alone."""
    (part, *_), (_, end, *_) = _clock(earlier)
    parts, (start, _, *heard) = _clock(later)
    return dict(zip(parts, (start, *heard), strict=True)).get(part, 0) >= end


def _clock(span):
    return span.attributes[wire.PARTS].split(","), [int(tick) for tick in span.attributes[wire.CLOCK].split(",")]


@truepath.workflow("payment")
def pay(steps=1, note=""):
    for _ in range(steps):
        with truepath.step("debit", arguments={"note": note}):
            pass
    return "paid"


def spooled(folder):
    return sorted(folder.rglob("*.otlp"))


def warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
