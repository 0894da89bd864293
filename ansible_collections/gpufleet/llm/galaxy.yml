---
namespace: gpufleet
name: llm
version: 0.4.0
readme: README.md
authors: [The gpufleet developers]
description: Declare LLM servers on your own GPU machines, and converge to them with verification and rollback.
license: [GPL-3.0-or-later]
tags: [infrastructure, linux, gpu, llm, ollama]
# Galaxy requires an address. Put the public one here before publishing.
repository: https://example.org/gpufleet
build_ignore: [.ansible, tests/output]
