---
gpufleet:
  name: example
  prune: true
  skus:
    chat:
      models: [llama3.1:8b]
      context: 8192
      devices:
        - {memory: 16GiB}
  instances:
    chat: {sku: chat, replicas: 2, spread: node}
