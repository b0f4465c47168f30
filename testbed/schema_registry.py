"""As much of a Schema Registry as Confluent's serialisers and the screener ask for."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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
