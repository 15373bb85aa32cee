"""Run ONNX models with onnxruntime-web's WebAssembly build in headless Chromium, against a page on localhost.

It is driven as toolchains.py is. It needs `chromium` on the PATH, and ONNXRUNTIME_WEB set to the npm package's folder.
"""

import functools
import http.server
import json
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np

PAGE = """<!doctype html><script src="ort.wasm.min.js"></script><script type="module">
const ARRAYS = {
  float32: Float32Array, float64: Float64Array, int64: BigInt64Array, int32: Int32Array, int16: Int16Array,
  int8: Int8Array, uint8: Uint8Array, bool: Uint8Array,
};
const bytes = async path => (await fetch(path, {cache: "no-store"})).arrayBuffer();
ort.env.wasm.numThreads = 1;
for (;;) {
  const inputs = await (await fetch("next", {cache: "no-store"})).json();
  try {
    const session = await ort.InferenceSession.create(await bytes("model")), feed = {};
    for (const [index, [name, type, dims]] of inputs.entries())
      feed[name] = new ort.Tensor(type, new ARRAYS[type](await bytes("input/" + index)), dims);
    const results = await session.run(feed);
    for (const name of session.outputNames)
      await fetch("output", {method: "POST", body: Float64Array.from(results[name].data, Number)});
    await session.release();
    await fetch("done", {method: "POST"});
  } catch (error) {
    await fetch("failed", {method: "POST", body: String(error)});
  }
}
</script>"""


class Handler(http.server.SimpleHTTPRequestHandler):
    """Serves the page and the package's files, and hands the page one folder's model at a time."""

    folder, feed, outputs = Path(), [], []
    finished = threading.Event()

    def do_GET(self):
        if self.path == "/":
            self.reply(PAGE.encode(), "text/html")
        elif self.path == "/next":
            self.next_model()
        elif self.path == "/model":
            self.reply((Handler.folder / "model.onnx").read_bytes())
        elif self.path.startswith("/input/"):
            self.reply(Handler.feed[int(self.path.removeprefix("/input/"))].tobytes())
        else:
            super().do_GET()

    def next_model(self):
        line = sys.stdin.readline()
        if not line:
            Handler.finished.set()
            return
        Handler.folder = Path(line.rstrip("\n"))
        feed = dict(np.load(Handler.folder / "in.npz"))
        Handler.feed, Handler.outputs = list(feed.values()), []
        self.reply(json.dumps([(name, array.dtype.name, array.shape) for name, array in feed.items()]).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if self.path == "/output":
            Handler.outputs.append(np.frombuffer(body))
        else:
            np.savez(Handler.folder / "out.npz", *Handler.outputs)
            (Handler.folder / "log.txt").write_bytes(body)
            print(0 if self.path == "/done" else 1, flush=True)
        self.reply(b"")

    def reply(self, body, content_type="application/octet-stream"):
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def main():
    handler = functools.partial(Handler, directory=Path(os.environ["ONNXRUNTIME_WEB"], "dist"))
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        command = ["chromium", "--headless", "--disable-gpu", f"--user-data-dir={profile}", "--remote-debugging-port=0"]
        command += ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        if os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root with it
        command.append(f"http://127.0.0.1:{server.server_port}/")
        browser = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT
        )
        while browser.poll() is None and not Handler.finished.wait(1):
            pass
        browser.terminate()
        browser.wait()


if __name__ == "__main__":
    main()
