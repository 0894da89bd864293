"""Made-up logs and machines in Ollama's formats."""

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.diagnose import diagnose


def say(message, attributes="", level="INFO"):
    return f'time=2026-03-01T08:15:42.117+01:00 level={level} source=x.go:1 msg="{message}" {attributes}'.rstrip()


def listening(version):
    return say(f"Listening on 127.0.0.1:11434 (version {version})")


def config(**env):
    pairs = " ".join(f"{name}:{value}" for name, value in {"CUDA_VISIBLE_DEVICES": "", **env}.items())
    return say("server config", f'env="map[{pairs} OLLAMA_ORIGINS:[http://localhost app://*] no_proxy:]"')


CPU = say("inference compute", 'id=cpu library=cpu name=cpu description=cpu total="31.0 GiB"')
CUDA = say(
    "inference compute",
    'id=GPU-aa library=CUDA compute=8.9 name=CUDA0 description="NVIDIA L4" type=discrete total="22.5 GiB" '
    'available="22.0 GiB"',
)
ROCM = say("inference compute", 'id=0 library=rocm compute=gfx1032 name=1002:73ff total="8.0 GiB"')
LAUNCH = say("starting runner", 'cmd="/bin/ollama runner --ollama-engine --model /m --port 4"')
OLD_LAUNCH = say("starting llama server", 'cmd="/bin/ollama runner --model /m --n-gpu-layers 29"')
NEW_LAUNCH = say("starting llama-server", 'cmd="/lib/ollama/llama-server --model /m -c 4096"')
CPU_BACKEND = "load_backend: loaded CPU backend from /lib/ollama/libggml-cpu-x64.so"
CUDA_BACKEND = "load_backend: loaded CUDA backend from /lib/ollama/cuda_v12/libggml-cuda.so"
L4 = {"id": "GPU-aa11", "vendor": "nvidia", "model": "NVIDIA L4", "compute_capability": "8.9"}
ALL_GPUS = [{"Driver": "", "Count": -1, "Capabilities": [["gpu"]]}]


def offloaded(done, layers=29):
    return f"load_tensors: offloaded {done}/{layers} layers to GPU"


def weights(device):
    return f"load_tensors:   {device} model buffer size =  812.00 MiB"


def plan(layers, requested=-1):
    return say("offload", f"library=cuda layers.requested={requested} layers.model=29 layers.offload={layers}")


def radeon(gfx, **more):
    return {"vendor": "amd", "model": "Radeon", "gfx": gfx, **more}


def container(image="ollama/ollama", devices=(), labels=None, **settings):
    nodes = [{"PathOnHost": path} for path in devices]
    return {
        "Config": {"Image": image, "Labels": labels},
        "HostConfig": {"Runtime": "runc", "DeviceRequests": None, "Devices": nodes, **settings},
    }


def read(*lines, **evidence):
    return diagnose({"log": "\n".join(lines), **evidence})


def on_cpu(*gpus, version="0.24.0", lines=(), host=None, **evidence):
    """A start that found nothing, on a host with these cards."""
    return read(listening(version), *lines, CPU, host={"gpus": list(gpus), **(host or {})}, **evidence)
