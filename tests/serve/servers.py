"""A calculator on a free port of loopback, and what the tests and the benchmark type into it."""

import http.client
import json
import os
import shutil
import socket
import threading
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

import jmstan as jm
from jmstan.serve.running import server_of

SETTINGS = Path(__file__).with_name("pbc.toml")
CHROMIUM = os.environ.get("JMSTAN_CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
# An invented patient, whose fourth value is a slip.
YEARS, BILI = [0, 0.5, 1, 2, 3, 4, 5], [0.9, 1.0, 1.1, 9.5, 1.6, 2.1, 2.4]
VISITS = pd.DataFrame({"id": 1, "year": YEARS, "bili": BILI})
SUBJECT = pd.DataFrame({"id": [1], "trt": 1, "age": 52})
_PASTE = """(cell, text) => {
    const clipboardData = new DataTransfer();
    clipboardData.setData("text/plain", text);
    cell.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
}"""


@contextmanager
def serving(fit, **options):
    """Its port."""
    server = server_of(jm.calculator(fit, **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def ask(port, path, body=None, **headers):
    """The response, and its body as JSON or else as text."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=300)
    sent = json.dumps(body) if isinstance(body, dict) else body
    connection.request("GET" if body is None else "POST", path, sent, {"Content-Type": "application/json"} | headers)
    response = connection.getresponse()
    text = response.read().decode()
    connection.close()
    return response, json.loads(text) if "json" in response.headers.get("Content-Type", "") else text


def launch(playwright):
    return playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])


def paste(page, rows):
    page.eval_on_selector("#visits input", _PASTE, "".join("\t".join(map(str, row)) + "\r\n" for row in rows))
