---
__monitoring_everyone: "{{ query('ansible.builtin.inventory_hostnames', monitoring_hosts) | sort }}"
__monitoring_host: "{{ monitoring_prometheus_host | default(__monitoring_everyone | first) }}"
__monitoring_read: "{{ ansible_play_batch | intersect(__monitoring_everyone) }}"
__monitoring_targets: "{{ __monitoring_read | map('extract', hostvars, ['__monitoring_checked', 'target']) | select }}"
