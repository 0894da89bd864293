"""The gateway's memory under mixed load: python -m tests.bench.gateway_memory [SECONDS]"""

import contextlib
import http.client
import http.server
import itertools
import json
import re
import socket
import statistics
import struct
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.bench.gateway_parts import (
    ANSWER,
    MODELS,
    TOKEN,
    USAGE,
    chat,
    gateway_before,
    running,
    scratch,
    verdict,
    wrk,
)
from tests.lab.paths import REPOSITORY
from tests.lab.ports import free_port
from tests.lab.traffic import connect, request

PATH, MOST_GROWTH = "/v1/chat/completions", 1.1
_numbers = itertools.count()


class Stub(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def handle(self):
        with contextlib.suppress(OSError):
            super().handle()

    def _whole(self, data):
        text = json.dumps(data).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text))

    def do_GET(self):
        self._whole(MODELS)

    def do_POST(self):
        if b'"stream": true' not in self.rfile.read(int(self.headers["Content-Length"])):
            return self._whole(ANSWER)
        time.sleep(0.1)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n")
        token, last = {"choices": [{"delta": {"content": "word "}}]}, {"choices": [], "usage": USAGE}
        for event in (*[json.dumps(token)] * 100, json.dumps(last), "[DONE]"):
            self.wfile.write(b"%x\r\ndata: %b\n\n\r\n" % (len(event) + 8, event.encode()))
            time.sleep(0.02)
        return self.wfile.write(b"0\r\n\r\n")


def stream(link):
    status, text = request(link, PATH, chat(f"Question {next(_numbers)}", stream=True), TOKEN)
    return status == 200 and text.endswith("[DONE]\n\n")


def large(link):
    return request(link, PATH, chat(f"Question {next(_numbers)}" + "word " * 400_000), TOKEN)[0] == 200


def refused(link):
    unknown = request(link, PATH, chat(model=f"none-{next(_numbers)}"), TOKEN)[0]
    link.close()
    return (unknown, request(link, "/v1/models", token=f"wrong-{next(_numbers)}")[0]) == (404, 401)


def hang_up(link):
    """In the middle of its body, before the answer, or in the middle of that; with a FIN or a reset."""
    number = next(_numbers)
    body = json.dumps(chat(f"Question {number}" + "word " * 40_000, stream=True)).encode()
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Length": len(body)}
    link.request("POST", PATH, body if number % 3 else body[:100_000], headers)
    if number % 2:
        link.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    time.sleep(0.03)
    return number % 3 < 2 or link.getresponse().readline().startswith(b"data: ")


CLIENTS = [*[stream] * 32, *[large] * 4, *[hang_up] * 8, refused]


def keep_sending(send, port, until):
    outcomes = Counter()
    while time.monotonic() < until:
        with contextlib.closing(connect(port)) as link:
            try:
                outcome = "as expected" if send(link) else "wrong"
            except (OSError, http.client.HTTPException) as error:
                outcome = type(error).__name__
        outcomes[send.__name__, outcome] += 1
        time.sleep(0.1)
    return outcomes


def processes_in(folder):
    """With the resident MiB of each."""
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, TypeError):
            if (process / "cwd").readlink() == folder:
                found[process.name] = int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) / 1024
    return found


def stub(folder):
    port = free_port()
    return running(folder, port, sys.executable, "-m", __spec__.name, "stub", port, PYTHONPATH=str(REPOSITORY))


def main(seconds=600):
    with scratch() as folder, stub(folder) as one, stub(folder) as two, gateway_before(folder, one, two) as node:
        home, samples, until = node.place.state.resolve() / "gateways/prod", [], time.monotonic() + seconds
        idle = processes_in(home)
        with ThreadPoolExecutor(len(CLIENTS) + 1) as pool:
            plain = pool.submit(wrk, folder, node.port, 4, seconds)
            others = [pool.submit(keep_sending, send, node.port, until) for send in CLIENTS]
            while time.monotonic() < until:
                samples.append(sum(processes_in(home).values()))
                time.sleep(0.5)
        assert idle, "the gateway's processes were not found"
        assert processes_in(home).keys() == idle.keys(), "the gateway has restarted"
    outcomes = sum((it.result() for it in others), Counter({("plain", "as expected"): plain.result()["requests"]}))
    for (name, outcome), count in sorted(outcomes.items()):
        print(f"{name}: {count} {outcome}")
    tenths = [samples[at * len(samples) // 10 : (at + 1) * len(samples) // 10] for at in range(10)]
    print(f"MiB: {sum(idle.values()):.0f} idle, {max(samples):.0f} at most")
    print("The median of each tenth of the run:", *(f"{statistics.median(it):.0f}" for it in tenths))
    growth = statistics.median(tenths[8] + tenths[9]) / statistics.median(tenths[1] + tenths[2])
    return verdict(
        (
            f"The last two tenths have {growth:.2f} times the second and third; target {MOST_GROWTH}",
            growth <= MOST_GROWTH,
        ),
        ("Every answer is as expected", {outcome for _, outcome in outcomes} == {"as expected"}),
    )


if __name__ == "__main__":
    if sys.argv[1:2] == ["stub"]:
        http.server.ThreadingHTTPServer.request_queue_size = 1024
        http.server.ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Stub).serve_forever()
    sys.exit(main(*map(int, sys.argv[1:])))
