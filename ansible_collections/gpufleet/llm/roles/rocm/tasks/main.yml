---
- name: Set up AMD's driver and access to it
  gpufleet.llm.node_setup:
    role: rocm
  register: __rocm_result

- name: Finish after a reboot
  ansible.builtin.include_role:
    name: gpufleet.llm.node
    tasks_from: reboot
  vars:
    __node_role: rocm
    __node_reasons: "{{ __rocm_result.reboot }}"
  when: __rocm_result.reboot | length > 0
