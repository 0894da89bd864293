---
- name: Read the fleet's nodes and this one
  gpufleet.llm.gpu_facts:
    node_name: "{{ item }}"
  delegate_to: "{{ item }}"
  loop: "{{ query('ansible.builtin.inventory_hostnames', gateway_hosts) | union([inventory_hostname]) | sort }}"
  register: __gateway_read
  ignore_unreachable: true
  # The result of each is in the register; the facts of this host stay its own.
  delegate_facts: true

- name: Work out the routes
  no_log: true # they hold the servers' keys
  ansible.builtin.set_fact:
    __gateway_found: >-
      {{ __gateway_spec | gpufleet.llm._gateway_routes(__gateway_all, __gateway_facts, hostvars, inventory_hostname) }}
  vars:
    __gateway_spec: >-
      {{ gpufleet if gpufleet is defined and gpufleet.name | default('') == gateway_owner else {'name': gateway_owner} }}
    __gateway_all: "{{ __gateway_read.results | map(attribute='item') }}"
    __gateway_facts: >-
      {{ __gateway_read.results | selectattr('ansible_facts.gpufleet_node', 'defined')
         | map(attribute='ansible_facts.gpufleet_node') }}

- name: Check the spec
  ansible.builtin.fail:
    msg: "{{ __gateway_found.faults | join(' ') }}"
  when: __gateway_found.faults | length > 0

- name: Name the servers that it cannot reach
  ansible.builtin.debug:
    msg: "{{ __gateway_found.notes }}"
  when: __gateway_found.notes | length > 0
