---
# Raw commands, since a module takes ten seconds in an emulated guest.
- name: See that the gateway answers, and comes back by itself
  hosts: all
  gather_facts: false
  tasks:
    - name: Ask it, kill it, and ask again
      ansible.builtin.raw: |
        set -ex
        unit=gpufleet-gateway@prod.service
        status() { curl -s -o /dev/null -w '%{http_code}' "$@" http://127.0.0.1:443/v1/models; }
        systemctl is-enabled $unit
        [ "$(status)" = 401 ]
        systemctl kill --signal=KILL $unit
        sleep 1
        [ "$(status --retry 30 --retry-delay 1 --retry-connrefused -H 'Authorization: Bearer {{ gateway_tokens[0] }}')" = 200 ]
        for code in 401 200; do grep -q '"status":'$code {{ gpufleet_state_dir }}/gateways/prod/usage/*.jsonl; done
        grep -q '^Uid:[[:space:]]*[1-9]' $(sed 's|.*|/proc/&/status|' /sys/fs/cgroup/system.slice/*/$unit/cgroup.procs)
      changed_when: false
