---
- name: Remove the watchdog and the stand-in
  hosts: all
  gather_facts: false
  roles:
    - role: gpufleet.llm.watchdog
      watchdog_state: absent
  post_tasks:
    - name: List what is left of the watchdog, and remove the stand-in
      ansible.builtin.raw: |
        find /etc/systemd/system /usr/local/lib /srv/watched -name '*watchdog*' 2>/dev/null
        systemctl stop watched 2>/dev/null
        rm -rf /srv/watched /etc/systemd/system/watched.service*
        lab-cards
      register: left
      changed_when: true
      failed_when: left.stdout | trim | length > 0
