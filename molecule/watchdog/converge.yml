---
- name: Install the watchdog
  hosts: all
  gather_facts: false
  roles:
    - gpufleet.llm.watchdog
  post_tasks:
    - name: See that check mode has installed nothing
      ansible.builtin.raw: test ! -e /usr/local/lib/gpufleet-watchdog
      when: ansible_check_mode
      check_mode: false
      changed_when: false
