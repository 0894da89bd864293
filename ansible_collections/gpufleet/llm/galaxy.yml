---
namespace: gpufleet
name: llm
version: 0.1.0
readme: README.md
authors: [The gpufleet developers]
description: Declare LLM servers on your own GPU machines, and converge to them with verification and rollback.
license: [GPL-3.0-or-later]
tags: [infrastructure, linux, gpu, llm, ollama]
