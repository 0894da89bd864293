"""Runs in the environment of vLLM or SGLang: ENGINE CASES ANSWERS. It parses and validates, and starts nothing."""

import argparse
import importlib.machinery
import json
import sys
from pathlib import Path
from unittest.mock import MagicMock


def vllm():
    from vllm import AsyncEngineArgs
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.platforms import current_platform
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    type(current_platform).check_and_update_config = MagicMock()  # it asks for the kernels of the device
    command, top = ServeSubcommand(), FlexibleArgumentParser()
    parser = command.subparser_init(top.add_subparsers(dest="subparser"))

    def understand(argv):
        options = top.parse_args(argv)
        options.model = options.model_tag
        command.validate(options)
        config = AsyncEngineArgs.from_cli_args(options).create_engine_config(headless=options.headless)
        group = config.parallel_config
        return {
            "listens": [options.host, options.port],
            "name": config.model_config.served_model_name,
            "context": config.model_config.max_model_len,
            "parallel": config.scheduler_config.max_num_seqs,
            "fraction": config.cache_config.gpu_memory_utilization,
            "split": [group.tensor_parallel_size, group.pipeline_parallel_size],
            "member": [group.node_rank, group.nnodes, group.master_addr, group.master_port],
            "adapters": config.lora_config and {it.name: it.path for it in options.lora_modules},
        }

    return parser, understand


def sglang():
    import transformers  # noqa: F401  # before it can take the mock for torchvision

    # SGLang imports it for models that see, and it does not load beside a torch for the CPU.
    for part in ("", ".io", ".transforms", ".transforms.functional", ".transforms.v2"):
        sys.modules[f"torchvision{part}"] = MagicMock(__spec__=importlib.machinery.ModuleSpec("torchvision", None))
    from sglang.srt.server_args import ServerArgs, prepare_server_args
    from sglang.srt.utils.network import NetworkAddress

    ServerArgs.add_cli_args(parser := argparse.ArgumentParser())

    def understand(argv):
        options = prepare_server_args([*argv[1:], "--device", "cuda"])
        options.resolve_once()
        options.check_server_args()
        meeting = NetworkAddress.parse(options.dist_init_addr or "none:1")
        return {
            "listens": [options.host, options.port],
            "name": options.served_model_name,
            "context": options.context_length,
            "parallel": options.max_running_requests,
            "fraction": options.mem_fraction_static,
            "split": [options.tp_size, options.pp_size],
            "member": [options.node_rank, options.nnodes, meeting.host, meeting.port],
            "adapters": {it["lora_name"]: it["lora_path"] for it in options.resolved_dict()["lora_paths"] or ()},
            "api_key": options.api_key,
        }

    return parser, understand


def main(engine, cases, answers):
    parser, understand = {"vllm": vllm, "sglang": sglang}[engine]()
    understood = {}
    for name, argv in json.loads(Path(cases).read_text()).items():
        try:
            understood[name] = understand(argv)
        except (Exception, SystemExit) as error:
            understood[name] = {"refused": repr(error)}
    flags = {flag: action.dest for action in parser._actions for flag in action.option_strings}
    Path(answers).write_text(json.dumps({"flags": flags, "understood": understood}))


if __name__ == "__main__":
    main(*sys.argv[1:])
