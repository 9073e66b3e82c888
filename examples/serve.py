"""A model server small enough to read, which behaves towards Spareplan as vLLM does.

    python examples/serve.py /srv/weights/chat/current --port 8001

It loads a folder of weights and names, at /v1/models, the folder that it really loaded. Its "model" is a
checksum: an answer depends on the weights and the prompt, and on nothing else.
"""

import argparse
import hashlib
import json
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Model:
    def __init__(self, folder):
        # Resolved once, so that the name and the bytes agree even if the link is switched meanwhile.
        self.folder = folder.resolve(strict=True)
        self._state = hashlib.sha256()
        for path in sorted(self.folder.rglob("*")):
            if path.is_file():
                self._state.update(path.read_bytes())

    def tokens(self, prompt, count):
        state = self._state.copy()
        for _ in range(count):
            state.update(prompt.encode() + b".")
            yield state.hexdigest()[:4]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/health":
            self.answer({})
        elif self.path == "/v1/models":
            self.answer({"data": [{"id": "example", "root": str(self.server.model.folder)}]})
        else:
            self.answer({"error": "no such path"}, 404)

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/reload":
            self.server.model = Model(self.server.folder)
            self.answer({"root": str(self.server.model.folder)})
        elif self.path == "/v1/completions":
            try:
                request = json.loads(body)
                self.complete(
                    str(request["prompt"]), int(request.get("max_tokens", 4)), request.get("stream")
                )
            except (ValueError, KeyError, TypeError):
                self.answer({"error": "send JSON with a prompt"}, 400)
        else:
            self.answer({"error": "no such path"}, 404)

    def complete(self, prompt, count, stream):
        model = self.server.model
        if not stream:
            self.answer({"model": model.folder.name, "text": " ".join(model.tokens(prompt, count))})
            return
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for token in model.tokens(prompt, count):
            self.wfile.write(f"data: {json.dumps({'model': model.folder.name, 'text': token})}\n\n".encode())
            time.sleep(0.02)
        self.wfile.write(b"data: [DONE]\n\n")

    def answer(self, document, status=200):
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def handle(self):
        with suppress(ConnectionError):  # Health checks hang up early.
            super().handle()

    def log_message(self, *arguments):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("weights", type=Path, help="the folder to load, at the start and on POST /reload")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8001)
    options = parser.parse_args()
    if not options.weights.is_dir():
        parser.error(f"there is no folder {options.weights}")
    model = Model(options.weights)
    with Server((options.host, options.port), Handler) as server, suppress(KeyboardInterrupt):
        server.folder, server.model = options.weights, model
        print(f"Serving {model.folder} on {options.host}:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
