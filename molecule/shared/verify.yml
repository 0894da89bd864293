---
- name: Look at the node with its own tools
  hosts: all
  gather_facts: false
  tasks:
    # Raw, since a module takes ten seconds in an emulated guest.
    - name: Run the scenario's checks
      ansible.builtin.raw: "sh -euxc {{ lookup('file', '../' ~ lab_role ~ '/verify.sh') | quote }}"
      changed_when: false
