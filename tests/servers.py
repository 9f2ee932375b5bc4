"""Small HTTP servers on this machine, which stand in for a judge's endpoint and for the Hub."""

import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def serving(answer):
    """Gives the address. `answer(path, headers, body)` returns a status, and JSON or bytes to send."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            status, sent = answer(
                self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0))
            )
            sent = sent if isinstance(sent, bytes) else json.dumps(sent).encode()
            with suppress(ConnectionError):  # The client may have given up.
                self.send_response(status)
                for name, value in {
                    "Content-Type": "application/json",
                    "Content-Length": len(sent),
                    "retry-after-ms": 1,
                }.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(sent)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
