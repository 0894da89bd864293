---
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
    certificate: "{{ gateway_certificate | default(omit) }}"
    certificate_key: "{{ gateway_certificate_key | default(omit) }}"
    management: "{{ gateway_management }}"
    max_request: "{{ gateway_max_request }}"
    idle_timeout: "{{ gateway_idle_timeout }}"
    drain_timeout: "{{ gateway_drain_timeout }}"
    routes: "{{ __gateway_found.routes | default(omit) }}"
  register: gateway_result
