---
# Written by scripts/role_files.py.
gateway_owner: '{{ gpufleet.name | default('''') }}'
gateway_state: present
gateway_bind: 127.0.0.1
gateway_port: 11400
gateway_tokens: []
gateway_management: false
gateway_max_request: 16
gateway_idle_timeout: 900
gateway_drain_timeout: 600
gateway_hosts: '{{ gpufleet_hosts | default(''all'') }}'
