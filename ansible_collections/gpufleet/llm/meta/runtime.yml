---
requires_ansible: ">=2.19.0"
plugin_routing:
  modules:
    device_sync: {action_plugin: gpufleet.llm.instance}
    gpu_facts: {action_plugin: gpufleet.llm.instance}
    instance_info: {action_plugin: gpufleet.llm.instance}
    instances: {action_plugin: gpufleet.llm.instance}
