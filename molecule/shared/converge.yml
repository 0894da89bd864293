---
- name: Apply the scenario's role
  hosts: all
  gather_facts: false
  tasks:
    - name: Point it at the stand-in repositories
      ansible.builtin.include_vars: "{{ molecule_ephemeral_directory }}/mirror.json"

    - name: Apply it
      ansible.builtin.include_role:
        name: gpufleet.llm.{{ lab_role }}
