#!/usr/bin/env python3
"""Stands in for `vllm` or `sglang`, by the name that it is installed under. It needs only the standard library.

Its flags and routes are those of vLLM 0.36 and SGLang 1.0, and it refuses any other. The weights of a model or an
adapter are a text, which is also its every answer; the text "broken" fails to load, and an adapter's "mute" fails to
answer. STAND_IN_DEVICE and STAND_IN_VERSION are what it reports. As one of a group, it waits for no other member.
"""

import argparse
import json
import os
import signal
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

VERSIONS = {"vllm": "0.36.0", "sglang": "1.0.1"}


def parser_of(engine):
    parser = argparse.ArgumentParser(prog=f"{engine} serve", allow_abbrev=False)
    parser.add_argument("--host", required=True)
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--served-model-name", required=True)
    parser.add_argument("--revision")
    parser.add_argument("--cpu-offload-gb", type=float, default=0)
    parser.add_argument("--chat-template")
    parser.add_argument("--load-format", default="auto")
    parser.add_argument("--enable-lora", action="store_true")
    parser.add_argument("--max-lora-rank", type=int, default=16 if engine == "vllm" else None)
    parser.add_argument("--nnodes", type=int, default=1)
    parser.add_argument("--node-rank", type=int, default=0)
    if engine == "vllm":
        parser.add_argument("model")
        parser.add_argument("--lora-modules", dest="adapters", nargs="+", type=lora_module, default=[])
        parser.add_argument("--max-loras", type=int)
        parser.add_argument("--pipeline-parallel-size", dest="stages", type=int, default=1)
        parser.add_argument("--master-addr")
        parser.add_argument("--master-port", type=int)
        parser.add_argument("--distributed-executor-backend", choices=["mp"])
        parser.add_argument("--headless", action="store_true")
        parser.add_argument("--tensor-parallel-size", dest="cards", type=int, default=1)
        parser.add_argument("--gpu-memory-utilization", dest="fraction", type=float)
        parser.add_argument("--max-model-len", dest="context", type=int)
        parser.add_argument("--max-num-seqs", dest="parallel", type=int)
        parser.set_defaults(api_key=os.environ.get("VLLM_API_KEY"))
        return parser
    parser.add_argument("--model-path", dest="model", required=True)
    parser.add_argument("--lora-paths", dest="adapters", nargs="*", type=lambda it: it.split("=", 1), default=[])
    parser.add_argument("--pp-size", dest="stages", type=int, default=1)
    parser.add_argument("--dist-init-addr")
    parser.add_argument("--enable-metrics", action="store_true")
    parser.add_argument("--tp-size", dest="cards", type=int, default=1)
    parser.add_argument("--mem-fraction-static", dest="fraction", type=float)
    parser.add_argument("--context-length", dest="context", type=int)
    parser.add_argument("--max-running-requests", dest="parallel", type=int)
    parser.add_argument("--api-key")
    parser.set_defaults(headless=False)
    return parser


def lora_module(text):
    module = json.loads(text)
    return module["name"], module["path"]


def parse(engine, argv):
    parser = parser_of(engine)
    if engine == "sglang" and "--config" in argv:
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


def load(folder, pattern):
    weights = "".join(path.read_text() for path in sorted(folder.glob(pattern)))
    if weights in ("broken", ""):
        sys.exit("the weights cannot be loaded")
    return weights


def load_model(engine, folder, load_format):
    mistral, others = "consolidated*.safetensors", "model*.safetensors"
    is_native = any(folder.glob(mistral)) and (engine == "vllm" or not any(folder.glob(others)))
    return load(folder, mistral if load_format == "mistral" or (load_format == "auto" and is_native) else others)


def load_adapter(folder, options):
    rank = json.loads((folder / "adapter_config.json").read_text())["r"]
    if not options.enable_lora or rank > (options.max_lora_rank or rank):
        sys.exit("the adapter cannot be loaded")
    return load(folder, "adapter_model.safetensors")


def serve(engine, options):
    folder, device = model_folder(options), os.environ.get("STAND_IN_DEVICE", "cuda")
    embeds = json.loads((folder / "config.json").read_text()).get("embeds", False)
    print(f"arguments: {vars(options)}\nconfig: device_config={device}, seed=0", flush=True)
    base, compute = options.served_model_name, "POST /v1/embeddings" if embeds else "POST /v1/completions"
    texts = {base: load_model(engine, folder, options.load_format)}
    texts.update({name: load_adapter(Path(path), options) for name, path in options.adapters})
    if options.headless:
        signal.pause()
    version = {"version": os.environ.get("STAND_IN_VERSION", VERSIONS[engine])}
    pages = {
        "GET /health": None,
        "GET /v1/models": {"data": [{"id": name} for name in texts]},
        "GET /stand-in": vars(options),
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
            name = request.get("model", base)
            if engine == "sglang":  # with no colon, any name is the base's
                name = name.partition(":")[2] or base
            if options.api_key and guarded and unknown and self.path != "/health":
                status, page = 401, {"error": "Unauthorized"}
            elif route == compute and name in texts:
                status, page = 500 if texts[name] == "mute" else 200, {"choices": [{"text": texts[name]}]}
            elif route in pages:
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
