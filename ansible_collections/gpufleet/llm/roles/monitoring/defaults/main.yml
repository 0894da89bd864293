---
# Written by scripts/role_files.py.
monitoring_state: present
monitoring_bind: 127.0.0.1
monitoring_port: 11402
monitoring_allow_from: []
monitoring_interval: 30
monitoring_hosts: '{{ gpufleet_hosts | default(''all'') }}'
monitoring_facility: '{{ gpufleet.facility | default({}, true) }}'
monitoring_prometheus_dir: /etc/gpufleet-monitoring
monitoring_prometheus_install: false
monitoring_prometheus_bind: 127.0.0.1
monitoring_prometheus_port: 9090
monitoring_prometheus_retention_days: 15
monitoring_prometheus_alertmanagers: []
