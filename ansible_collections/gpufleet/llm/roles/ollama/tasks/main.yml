---
- name: Install Ollama, and see that it runs
  gpufleet.llm.node_setup:
    role: ollama
