"""A MinIO server on loopback, behind a relay that can lose the connection."""

import re
import select
import socket
import socketserver
import subprocess
import threading
from contextlib import contextmanager, suppress

import httpx

from pipeline.support import eventually, free_port

KEY, SECRET = "chaml-test-key", "chaml/test+secret"


class Relay(socketserver.ThreadingTCPServer):
    """After `requests_left` requests that match `counted`, or `bytes_left` bytes of answers, nothing passes."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Passing)
        self.port, self.counted = port, re.compile(rb"^(PUT|DELETE|POST) /")
        self.mend()

    def mend(self):
        self.requests_left = self.bytes_left = float("inf")
        self.mends_itself = False  # after one lost connection


class _Passing(socketserver.BaseRequestHandler):
    def handle(self):
        relay, client = self.server, self.request
        with suppress(OSError), socket.create_connection(("127.0.0.1", relay.port)) as store:
            for end in (client, store):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while True:
                ready = select.select([client, store], [], [])[0][0]
                data = ready.recv(2**14)
                if ready is client:
                    relay.requests_left -= bool(relay.counted.match(data))
                else:
                    relay.bytes_left -= len(data)
                if not data or min(relay.requests_left, relay.bytes_left) < 0:
                    if data and relay.mends_itself:
                        relay.mend()
                    return
                (store if ready is client else client).sendall(data)


@contextmanager
def s3_server(minio, folder):
    """Yields the relay, and the environment of a client that looks nowhere else for credentials."""
    port = free_port()
    own = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
    command = [minio, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]

    def is_ready():
        with suppress(httpx.TransportError):
            return httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success

    with subprocess.Popen(command, env=own | {"HOME": str(folder)}) as process, Relay(port) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            eventually(is_ready, 60)
            yield (
                relay,
                {
                    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.server_address[1]}",
                    "AWS_ACCESS_KEY_ID": KEY,
                    "AWS_SECRET_ACCESS_KEY": SECRET,
                    "AWS_EC2_METADATA_DISABLED": "true",
                    "AWS_CONFIG_FILE": str(folder / "none"),
                    "AWS_SHARED_CREDENTIALS_FILE": str(folder / "none"),
                    "AWS_MAX_ATTEMPTS": "1",
                    "NO_PROXY": "127.0.0.1",
                },
            )
        finally:
            relay.shutdown()
            process.kill()
