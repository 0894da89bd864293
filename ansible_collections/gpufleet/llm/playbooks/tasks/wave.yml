---
- name: Converge the servers
  gpufleet.llm.instances:
    owner: "{{ __gpufleet_orders.owner }}"
    instances: "{{ __gpufleet_orders.instances | default([]) }}"
    planned_cards: "{{ __gpufleet_orders.planned_cards | default({}) }}"
    planned_ports: "{{ __gpufleet_orders.planned_ports | default({}) }}"
    surge: "{{ __gpufleet_orders.surge | default([]) }}"
    routes: "{{ __gpufleet_orders.routes | default(omit) }}"
    clean: "{{ __gpufleet_orders.clean | default(false) }}"
  vars:
    __gpufleet_orders: "{{ __gpufleet.waves[__gpufleet_wave][inventory_hostname] }}"
  when:
    - inventory_hostname in __gpufleet.waves[__gpufleet_wave]
    - not __gpufleet_halted
  register: __gpufleet_answer
  failed_when: false # said once, after the table

- name: Keep the outcome
  ansible.builtin.set_fact:
    __gpufleet_answers: "{{ __gpufleet_answers + [__gpufleet_answer] }}"
    __gpufleet_errors: "{{ __gpufleet_errors + (__gpufleet_left if __gpufleet_halted else __gpufleet_new) }}"
  vars:
    __gpufleet_new: "{{ __gpufleet_answer.errors | default([__gpufleet_answer.msg | default('the module failed')]) }}"
    __gpufleet_left: >-
      {{ __gpufleet.waves[__gpufleet_wave][inventory_hostname].instances | default([]) | map(attribute='name')
         | map('regex_replace', '$', ' was not changed: an earlier wave failed.') }}
  when: inventory_hostname in __gpufleet.waves[__gpufleet_wave]

- name: Halt the later waves after a failure
  run_once: true # noqa: run-once[task]
  ansible.builtin.set_fact:
    __gpufleet_halted: true
  when:
    - __gpufleet_wave + 1 < __gpufleet.waves | length
    - >-
      ansible_play_hosts | length < __gpufleet_began | length
      or ansible_play_hosts | map('extract', hostvars, '__gpufleet_errors') | select | length > 0
