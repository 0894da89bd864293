---
- name: Stop the lab's bare guest, if this scenario has booted it
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Stop it
      when: (molecule_ephemeral_directory ~ '/booted') is exists
      block:
        - name: Stop the guest
          ansible.builtin.command:
            argv: ["{{ ansible_playbook_python }}", -m, tests.lab.guest, --bare, down]
            chdir: "{{ playbook_dir }}/../.."
          changed_when: true

        - name: Remove the note
          ansible.builtin.file:
            path: "{{ molecule_ephemeral_directory }}/booted"
            state: absent
