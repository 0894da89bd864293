---
- name: Check that the fleet has a name
  ansible.builtin.fail:
    msg: The inventory has no gpufleet variable. Give the fleet's name as gateway_owner.
  when: gateway_owner | length == 0

- name: Look for HAProxy
  ansible.builtin.command: /bin/sh -c 'PATH=$PATH:/usr/local/sbin:/usr/sbin; command -v haproxy'
  register: __gateway_program
  check_mode: false
  changed_when: false
  failed_when: false

- name: Install HAProxy
  ansible.builtin.include_tasks: install.yml
  when: gateway_state == 'present' and __gateway_program.rc != 0

- name: Find the fleet's servers
  ansible.builtin.include_tasks: routes.yml
  when: gateway_state == 'present'

- name: Bring the gateway to its settings
  gpufleet.llm.gateway:
    owner: "{{ gateway_owner }}"
    state: "{{ gateway_state }}"
    bind: "{{ gateway_bind }}"
    port: "{{ gateway_port }}"
    tokens: "{{ gateway_tokens }}"
    keys: "{{ gateway_keys | default(omit) }}"
    model_routes: "{{ gateway_routes | default(omit) }}"
    cors: "{{ gateway_cors }}"
    metrics_port: "{{ gateway_metrics_port | default(omit) }}"
    metrics_bind: "{{ gateway_metrics_bind }}"
    usage_days: "{{ gateway_usage_days }}"
    max_buffered: "{{ gateway_max_buffered }}"
    certificate: "{{ gateway_certificate | default(omit) }}"
    certificate_key: "{{ gateway_certificate_key | default(omit) }}"
    management: "{{ gateway_management }}"
    max_request: "{{ gateway_max_request }}"
    idle_timeout: "{{ gateway_idle_timeout }}"
    drain_timeout: "{{ gateway_drain_timeout }}"
    routes: "{{ __gateway_found.routes | default(omit) }}"
    stopped: "{{ __gateway_found.stopped | default(omit) }}"
  register: gateway_result
