---
# Two GPU machines over SSH. Put in your hosts, then:
#   ansible-playbook -i playbooks/fleet/inventory.yml gpufleet.llm.deploy --check --diff
all:
  hosts:
    gpu1.example.org:
      gpufleet_labels: {rack: r1}
    gpu2.example.org:
      gpufleet_labels: {rack: r2}
  vars:
    ansible_become: true
    gpufleet:
      name: prod
      skus:
        chat-8b:
          models: [llama3.1:8b]
          context: 8192
          parallel: 2
          devices:
            - {model: RTX 4090}
          cpus: 4
          memory: 16GiB
        embed:
          models: [nomic-embed-text]
          devices:
            - {sharing: shared, memory: 2GiB}
      instances:
        chat: {sku: chat-8b, replicas: 2, spread: rack}
        embed: {sku: embed}
