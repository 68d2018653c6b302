"""A stand-in for the part of Docker's API that testcontainers uses.

To start a container, the stand-in runs the container's command on this machine, with each volume's
path replaced by its path on the host. There are no images, no isolation and no forwarding of ports.
"""

import contextlib
import json
import os
import re
import signal
import socketserver
import threading
from http.server import BaseHTTPRequestHandler

from tests.support.processes import Background


class Engine(socketserver.ThreadingUnixStreamServer):
    """Serves the API at `url`. `created` and `running` have the containers, by id."""

    daemon_threads = True

    def __init__(self, folder):
        super().__init__(str(folder / "engine.sock"), _Handler)
        self.url, self.folder = f"unix://{folder}/engine.sock", folder
        self.created, self.running = {}, {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def answer(self, method, path, body):
        """Return the HTTP status and the reply for one request."""
        match method, *re.sub(r"^/v[0-9.]+|\?.*", "", path).strip("/").split("/"):
            case _, "_ping":
                return 200, "OK"
            case "GET", "version":
                return 200, {"ApiVersion": "1.44"}
            case "GET", "images", *_:
                return 200, {"Id": "sha256:0"}
            case "POST", "containers", "create":
                self.created[id := os.urandom(32).hex()] = body
                return 201, {"Id": id}
            case "GET", "containers", id, "json":
                return 200, {"Id": id, "Config": self.created[id]}
            case "POST", "containers", id, "start":
                self._start(id)
                return 204, None
            case "DELETE", "containers", id:
                self._stop(id)
                return 204, None
        return 404, {"message": f"the stand-in has no {method} {path}"}

    def _start(self, id):
        config = self.created[id]
        host_paths = dict(
            bind.split(":")[1::-1] for bind in config["HostConfig"].get("Binds") or []
        )
        command = [host_paths.get(word, word) for word in config["Cmd"]]
        ((address,),) = {tuple(b["HostIp"] for b in each) for each in bindings(config).values()}
        if command[0] == "redis-server":
            command += ["--bind", address]
        (home := self.folder / id).mkdir()
        self.running[id] = Background(command, {"BIND": address}, cwd=home)

    def _stop(self, id):
        with contextlib.closing(self.running.pop(id)) as container:
            container.signal(signal.SIGTERM)
            container.wait()

    def server_close(self):
        self.shutdown()
        for id in list(self.running):
            self._stop(id)
        super().server_close()


def bindings(config):
    """Return the published ports in a container's configuration."""
    return config["HostConfig"]["PortBindings"]


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, reply = self.server.answer(self.command, self.path, json.loads(body or "null"))
        data = b"" if reply is None else json.dumps(reply).strip('"').encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_DELETE = answer

    def log_message(self, *message):
        pass
