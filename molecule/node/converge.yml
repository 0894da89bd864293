---
- name: Point the roles at the stand-in repositories
  hosts: all
  gather_facts: false
  tasks:
    - name: Read their addresses
      ansible.builtin.include_vars: "{{ molecule_ephemeral_directory }}/mirror.json"

- name: Set up the node
  ansible.builtin.import_playbook: gpufleet.llm.setup
