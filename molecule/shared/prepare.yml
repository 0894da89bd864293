---
- name: Serve the stand-in repositories, and plug in the scenario's cards
  hosts: all
  gather_facts: false
  tasks:
    - name: Set the scene
      ansible.builtin.command:
        argv:
          - "{{ ansible_playbook_python }}"
          - -m
          - tests.lab.guest_scenes
          - "{{ lab_role }}"
          - "{{ lab_guest }}"
          - "{{ molecule_ephemeral_directory }}/mirror.json"
        chdir: "{{ playbook_dir }}/../.."
      delegate_to: localhost
      become: false
      changed_when: true
