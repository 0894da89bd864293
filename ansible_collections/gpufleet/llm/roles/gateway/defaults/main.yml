---
# Written by scripts/role_files.py.
gateway_state: present
gateway_bind: 127.0.0.1
gateway_port: 11400
gateway_keys: {}
gateway_tokens: []
gateway_routes: {}
gateway_cors: []
gateway_management: false
gateway_metrics_bind: 127.0.0.1
gateway_usage_days: 90
gateway_max_request: 16
gateway_max_buffered: 256
gateway_idle_timeout: 900
gateway_drain_timeout: 600
gateway_owner: '{{ gpufleet.name | default('''') }}'
gateway_hosts: '{{ gpufleet_hosts | default(''all'') }}'
