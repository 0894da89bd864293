---
- name: Read the spec
  run_once: true # noqa: run-once[task]
  no_log: true # a model's hub may take a token
  ansible.builtin.set_fact:
    __gpufleet_spec: >-
      {{ gpufleet | default(__gpufleet_default | default(none)) | gpufleet.llm._check_spec(__gpufleet_owners) }}
  vars:
    __gpufleet_owners: "{{ __gpufleet_everyone | map('extract', hostvars, ['gpufleet', 'name']) | map('default', '') }}"

- name: Check the spec
  run_once: true # noqa: run-once[task]
  ansible.builtin.fail:
    msg: "{{ (['The spec has faults, and nothing was changed:'] + __gpufleet_spec.faults) | join(__gpufleet_newline) }}"
  when: __gpufleet_spec.faults | length > 0

- name: Read the nodes
  gpufleet.llm.gpu_facts:
    estimate: "{{ __gpufleet_spec.estimate }}"
