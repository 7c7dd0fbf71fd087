"""Draws a seven on the example page in headless Chromium, and runs its model in a worker too.

usage: browser.py CWISE [PICTURE.png]
"""

import functools
import http.server
import os
import queue
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
WORKER = """import load from "./digits.mjs";
postMessage((await load()).run(new Float32Array(64))[0].reduce((sum, score) => sum + score).toFixed(3));"""
# The image holds the page's `load` event back until the server has the report.
HAND = """<img src="wait" hidden><script type="module">
const canvas = document.querySelector("canvas");
while (!canvas.onpointerdown) await new Promise((wake) => setTimeout(wake, 10));
const { left, top } = canvas.getBoundingClientRect();
[[70, 40], [185, 40], [150, 130], [110, 220], [95, 135], [190, 135]].forEach(([x, y], at) => {
  const point = { clientX: left + x, clientY: top + y, buttons: 1 };
  canvas.dispatchEvent(new PointerEvent(at % 4 ? "pointermove" : "pointerdown", point));
});
const { data } = await new Promise((take) => (new Worker("worker.mjs", { type: "module" }).onmessage = take));
fetch("report", { method: "POST", body: `${document.querySelector("h1").textContent}, ${data}` });
</script>"""
QUIETLY = "--headless --disable-gpu --no-first-run --disable-background-networking --disable-component-update"
SECONDS = 60

reports: queue.Queue[str] = queue.Queue()
is_reported = threading.Event()


class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/wait":
            is_reported.wait(SECONDS)
        super().do_GET()

    def do_POST(self) -> None:
        reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
        is_reported.set()
        self.send_response(204)
        self.end_headers()


with tempfile.TemporaryDirectory() as scratch:
    folder = Path(scratch)
    compiling = ["compile", EXAMPLES / "digits.tflite", "--target", "wasm32", "-o", folder / "digits"]
    subprocess.run([sys.argv[1], *map(str, compiling)], check=True)
    (folder / "index.html").write_text((EXAMPLES / "web" / "index.html").read_text() + HAND)
    (folder / "worker.mjs").write_text(WORKER)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=scratch))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    flags = [*QUIETLY.split(), f"--user-data-dir={folder}/browser", *["--no-sandbox"] * (os.getuid() == 0)]
    picture = ["--window-size=620,440", f"--screenshot={folder}/page.png"]
    address = f"http://127.0.0.1:{server.server_port}/"
    subprocess.run(["chromium", *flags, *picture, address], check=True, timeout=2 * SECONDS)
    if sys.argv[2:]:
        shutil.copyfile(folder / "page.png", sys.argv[2])
print(report := reports.get(timeout=1))
sys.exit(report != "It is a 7, 1.000")
