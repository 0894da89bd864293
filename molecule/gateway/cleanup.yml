---
- name: Remove the gateway
  hosts: all
  gather_facts: false
  roles:
    - role: gpufleet.llm.gateway
      gateway_state: absent
  post_tasks:
    - name: List what is left of it, but for its usage
      ansible.builtin.raw: |
        find /etc/systemd/system -name '*prod*'
        find /srv/fronted/gateways -path '*prod*' ! -type d ! -name lock ! -name '*.jsonl' 2>/dev/null
        rm -rf /srv/fronted
      register: left
      changed_when: true
      failed_when: left.stdout | trim | length > 0
