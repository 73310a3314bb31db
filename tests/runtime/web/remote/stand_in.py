"""Stands in for cloudflared: it logs in the same form, and is a proxy from one loopback port to another.

Like a quick tunnel it carries no server-sent events, since it passes a response on only once that has ended.
Its first arguments are a folder for `started.json`, how to behave, and the public port.
"""

import contextlib
import http.client
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

folder, behaviour, public_port, *arguments = sys.argv[1:]
target = arguments[arguments.index("--url") + 1].removeprefix("http://")


def log(text):
    print(f"2026-01-01T00:00:00Z {text}", file=sys.stderr, flush=True)


class Proxy(BaseHTTPRequestHandler):
    def do_GET(self):
        if behaviour == "misroutes":
            return self.send_error(502)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = dict(self.headers) | {"x-forwarded-proto": "https", "cf-connecting-ip": "127.0.0.1"}
        with contextlib.closing(http.client.HTTPConnection(target)) as inward, contextlib.suppress(OSError):
            inward.request(self.command, self.path, body, headers)
            response = inward.getresponse()
            whole = response.read()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(whole)

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


Path(folder, "started.json").write_text(json.dumps({"pid": os.getpid(), "arguments": arguments}))
log("INF Thank you for trying this, under the terms at http://localhost/terms")
if behaviour == "crashes":
    log("ERR failed to request quick Tunnel")
    sys.exit(3)
if behaviour == "hangs":
    signal.pause()
server = ThreadingHTTPServer(("127.0.0.1", int(public_port)), Proxy)
if "run" not in arguments:
    log("INF |  Your quick Tunnel has been created! Visit it at (it may take some time to be reachable):  |")
    log(f"INF |  http://localhost:{server.server_port}        |")
log("INF Registered tunnel connection connIndex=0")
server.serve_forever()
