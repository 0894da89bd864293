#!/usr/bin/env python3
"""Stands in for `vllm` or `sglang`, by the name that it is installed under. It needs only the standard library.

Its flags and routes are those of vLLM 0.35 and SGLang 1.0, and it refuses any other. A model's weights are a text,
which is also its every answer; the text "broken" fails to load. STAND_IN_DEVICE is the device that it reports.
"""

import argparse
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSIONS = {"vllm": "0.35.0", "sglang": "1.0.1"}


def parse(engine, argv):
    parser = argparse.ArgumentParser(prog=f"{engine} serve", allow_abbrev=False)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--revision")
    parser.add_argument("--cpu-offload-gb", type=float, default=0)
    parser.add_argument("--chat-template")
    if engine == "vllm":
        parser.add_argument("model")
        parser.add_argument("--tensor-parallel-size", dest="cards", type=int, default=1)
        parser.add_argument("--gpu-memory-utilization", dest="fraction", type=float)
        parser.add_argument("--max-model-len", dest="context", type=int)
        parser.add_argument("--max-num-seqs", dest="parallel", type=int)
        parser.set_defaults(api_key=os.environ.get("VLLM_API_KEY"))
        return parser.parse_args(argv)
    parser.add_argument("--model-path", dest="model", required=True)
    parser.add_argument("--tp-size", dest="cards", type=int, default=1)
    parser.add_argument("--mem-fraction-static", dest="fraction", type=float)
    parser.add_argument("--context-length", dest="context", type=int)
    parser.add_argument("--max-running-requests", dest="parallel", type=int)
    parser.add_argument("--api-key")
    if "--config" in argv:
        at = argv.index("--config")
        if not argv[at + 1].endswith((".yaml", ".yml")):
            parser.error("the configuration must be a YAML file")
        config = json.loads(Path(argv[at + 1]).read_text())
        argv = [word for name, value in config.items() for word in (f"--{name}", value)] + argv[:at] + argv[at + 2 :]
    return parser.parse_args(argv)


def model_folder(options):
    if os.path.isdir(options.model):
        return Path(options.model)
    repository = Path(os.environ["HF_HUB_CACHE"], "models--" + options.model.replace("/", "--"))
    ref = repository / "refs" / (options.revision or "main")
    return repository / "snapshots" / (ref.read_text() if ref.exists() else options.revision)


def serve(engine, options):
    folder, device = model_folder(options), os.environ.get("STAND_IN_DEVICE", "cuda")
    embeds = json.loads((folder / "config.json").read_text()).get("embeds", False)
    weights = "".join(path.read_text() for path in sorted(folder.glob("*.safetensors")))
    print(f"arguments: {vars(options)}\nconfig: device_config={device}, seed=0", flush=True)
    if weights == "broken":
        sys.exit("the weights cannot be loaded")
    version = {"version": VERSIONS[engine]}
    pages = {
        "GET /health": None,
        "GET /v1/models": {"data": [{"id": options.served_model_name}]},
        "GET /stand-in": vars(options),
        "POST /v1/embeddings" if embeds else "POST /v1/completions": {"choices": [{"text": weights}]},
    }
    if engine == "vllm":
        pages["GET /version"] = version
    else:
        pages["GET /server_info"] = {**version, "device": device, "cpu_offload_gb": options.cpu_offload_gb}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
            route, guarded = f"{self.command} {self.path}", self.path.startswith("/v1" if engine == "vllm" else "/")
            unknown = self.headers.get("Authorization") != f"Bearer {options.api_key}"
            if options.api_key and guarded and unknown and self.path != "/health":
                status, page = 401, {"error": "Unauthorized"}
            elif route in pages and request.get("model", options.served_model_name) == options.served_model_name:
                status, page = 200, pages[route]
            else:
                status, page = 404, {"detail": "Not Found"}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"" if page is None else json.dumps(page).encode())

        do_POST = do_GET  # noqa: N815

    ThreadingHTTPServer((options.host, options.port), Handler).serve_forever()


def main(engine, argv):
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # process 1 of a container has no default handler
    if argv == ["--version" if engine == "vllm" else "version"]:
        print(VERSIONS[engine])
    elif argv[:1] == ["serve"]:
        serve(engine, parse(engine, argv[1:]))
    else:
        sys.exit(f"{engine}: no such command")


if __name__ == "__main__":
    main(Path(sys.argv[0]).name, sys.argv[1:])
