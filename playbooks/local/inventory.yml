---
# This machine, with two cards that are declared rather than real. From the repository's root:
#   .venv/bin/ansible-playbook -i playbooks/local/inventory.yml playbooks/local/site.yml
all:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
      gpufleet_runtime: process
      gpufleet_gpus:
        - {id: GPU-example-1, model: NVIDIA GeForce RTX 4090, memory_mib: 24564}
        - {id: GPU-example-2, model: NVIDIA GeForce RTX 4090, memory_mib: 24564}
