---
- name: Install Docker, merge its settings, and see that it answers
  gpufleet.llm.node_setup:
    role: docker
