---
- name: Apply the role
  hosts: all
  gather_facts: false
  roles:
    - gpufleet.llm.gateway
