---
- name: Check the spec
  run_once: true # noqa: run-once[task]
  ansible.builtin.fail:
    msg: "{{ (['The spec has faults, and nothing was changed:'] + __gpufleet_faults) | join(__gpufleet_newline) }}"
  vars:
    __gpufleet_faults: "{{ __gpufleet_spec | gpufleet.llm._spec_faults(__gpufleet_owners) }}"
    __gpufleet_owners: "{{ __gpufleet_everyone | map('extract', hostvars, ['gpufleet', 'name']) | map('default', '') }}"
  when: __gpufleet_faults | length > 0

- name: List the models whose sizes are needed
  run_once: true # noqa: run-once[task]
  no_log: true # a model's hub may take a token
  ansible.builtin.set_fact:
    __gpufleet_estimate: "{{ __gpufleet_spec | gpufleet.llm._estimate }}"

- name: Read the nodes
  gpufleet.llm.gpu_facts:
    estimate: "{{ __gpufleet_estimate }}"
