---
- name: Serve a small model on this machine
  ansible.builtin.import_playbook: gpufleet.llm.deploy
  vars:
    gpufleet:
      name: example
      skus:
        small:
          models:
            - {name: smollm2, from: "hf://HuggingFaceTB/SmolLM2-135M-Instruct"}
          devices:
            - {model: RTX 4090, count: 1}
          require_gpu: false # declared cards compute nothing; drop this on real ones
      instances:
        chat:
          sku: small
          state: "{{ state | default('started') }}" # -e state=absent removes it
