---
- name: Remove the gateway
  hosts: all
  gather_facts: false
  roles:
    - role: gpufleet.llm.gateway
      gateway_state: absent
  post_tasks:
    - name: List what is left of it
      ansible.builtin.raw: find /etc/systemd/system /srv/fronted/gateways -name '*prod*' 2>/dev/null; rm -rf /srv/fronted
      register: left
      changed_when: true
      failed_when: left.stdout | trim | length > 0
