"""Schema registries: a real one, and a stand-in that starts at once and can be made to fail."""

import json
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fraudgate_stream.demo.programs import CACHE
from fraudgate_stream.demo.redis_server import free_port, wait_for_port
from testbed.kafka import QUICK_START, fetch_with_maven, java

APICURIO = "apicurio-registry-app-2.3.1.Final"


def apicurio_jar():
    if not (folder := CACHE / APICURIO).exists():
        artifact = "io.apicurio:{}:{}:tar.gz:all".format(*APICURIO.rsplit("-", 1))
        fetch_with_maven(folder, "unpack", f"-Dartifact={artifact}")
    return folder / f"{APICURIO}-runner.jar"


@contextmanager
def apicurio(jar, log):
    """Yields the URL of Apicurio Registry's Confluent-compatible API."""
    port = free_port()
    options = [QUICK_START, "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    with log.open("wb") as output:
        server = subprocess.Popen([java(), *options, "-jar", jar], stdout=output, stderr=output)
    try:
        wait_for_port(port, server, log, "127.0.0.1", 300)
        yield f"http://127.0.0.1:{port}/apis/ccompat/v6"
    finally:
        server.kill()
        server.wait()


class SchemaRegistry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects = [], {}
        self.failure = None  # the status and body to answer with
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def register(self, subject, schema):
        self.schemas.append(schema)
        self.subjects.setdefault(subject, []).append(schema)
        return len(self.schemas)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, {"id": self.server.register(self.path.split("/")[2], schema), **schema})

    def do_GET(self):
        registry, path = self.server, self.path.split("?")[0].split("/")
        found = registry.schemas if path[1] == "schemas" else registry.subjects.get(path[2], [])
        if registry.failure:
            self._answer(*registry.failure)
        elif path[-1].isdigit() and 0 < int(path[-1]) <= len(found):
            self._answer(200, found[int(path[-1]) - 1])
        else:
            self._answer(404, {"error_code": 40403, "message": "Schema not found"})

    def _answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass
