---
- name: Read the nodes again
  gpufleet.llm.gpu_facts:

- name: Find the routes
  run_once: true # noqa: run-once[task]
  no_log: true # they hold the servers' keys
  ansible.builtin.set_fact:
    __gpufleet_routes: "{{ gpufleet | gpufleet.llm._routes(__gpufleet_everyone, __gpufleet_facts, hostvars) }}"

- name: Set the routes
  gpufleet.llm.instances:
    owner: "{{ __gpufleet_routes[inventory_hostname].owner }}"
    routes: "{{ __gpufleet_routes[inventory_hostname].routes }}"
  when: inventory_hostname in __gpufleet_routes
  ignore_errors: true # noqa: ignore-errors (the failure that led here is still to be told)
