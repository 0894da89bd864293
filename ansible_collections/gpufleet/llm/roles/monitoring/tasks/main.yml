---
- name: Work out each node's racks and their limits
  run_once: true # noqa: run-once[task]
  ansible.builtin.set_fact:
    __monitoring_nodes: >-
      {{ monitoring_facility
         | gpufleet.llm._monitoring(__monitoring_everyone, hostvars, monitoring_prometheus_host | default(none)) }}

# The checks come first, so that what Prometheus's host refuses changes no node.
- name: Check, and then apply
  module_defaults:
    gpufleet.llm.node_metrics:
      state: "{{ monitoring_state }}"
      bind: "{{ monitoring_bind }}"
      port: "{{ monitoring_port }}"
      allow_from: "{{ monitoring_allow_from }}"
      address: "{{ monitoring_address | default(omit) }}"
      interval: "{{ monitoring_interval }}"
      labels: "{{ __monitoring_nodes[inventory_hostname].labels }}"
      power: "{{ __monitoring_nodes[inventory_hostname].power }}"
    gpufleet.llm.prometheus:
      node_name: "{{ __monitoring_host }}"
      state: "{{ 'absent' if monitoring_state == 'absent' and not __monitoring_targets else 'present' }}"
      nodes: "{{ __monitoring_targets }}"
      keep: "{{ __monitoring_everyone | difference(__monitoring_read) }}"
      dir: "{{ monitoring_prometheus_dir }}"
      install: "{{ monitoring_prometheus_install }}"
      bind: "{{ monitoring_prometheus_bind }}"
      port: "{{ monitoring_prometheus_port }}"
      retention_days: "{{ monitoring_prometheus_retention_days }}"
      alertmanagers: "{{ monitoring_prometheus_alertmanagers }}"
      service: "{{ monitoring_prometheus_service | default(omit) }}"
      rules: "{{ lookup('ansible.builtin.file', monitoring_rules | default(role_path ~ '/files/rules.yml'), rstrip=false) }}"
      dashboard: "{{ lookup('ansible.builtin.file', role_path ~ '/files/dashboard.json', rstrip=false) }}"
  block:
    - name: Check the nodes, and find their gateways
      gpufleet.llm.node_metrics:
      check_mode: true
      diff: false
      changed_when: false
      register: __monitoring_checked
      when: inventory_hostname in __monitoring_nodes

    - name: Check Prometheus's host
      run_once: true # noqa: run-once[task]
      delegate_to: "{{ __monitoring_host }}"
      gpufleet.llm.prometheus:
      check_mode: true
      diff: false
      changed_when: false
      register: __monitoring_prometheus

    - name: Install Prometheus
      ansible.builtin.import_tasks: install.yml

    - name: Publish each node's metrics
      gpufleet.llm.node_metrics:
      when: inventory_hostname in __monitoring_nodes

    - name: Give Prometheus the targets and the rules
      run_once: true # noqa: run-once[task]
      delegate_to: "{{ __monitoring_host }}"
      gpufleet.llm.prometheus:
      register: monitoring_result
