---
- name: Boot the lab's bare guest, unless one is up
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Boot it
      when: not lookup('env', 'GPUFLEET_LAB_BARE_GUEST') and (playbook_dir ~ '/../../.lab/guest/bare/up/port') is not exists
      block:
        - name: Note that it is this scenario's to stop
          ansible.builtin.copy:
            dest: "{{ molecule_ephemeral_directory }}/booted"
            content: ""
            mode: "0644"

        - name: Start the guest
          ansible.builtin.command:
            argv: ["{{ ansible_playbook_python }}", -m, tests.lab.guest, --bare, up]
            chdir: "{{ playbook_dir }}/../.."
          changed_when: true
