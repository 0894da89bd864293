---
- name: Set up NVIDIA's driver and container toolkit
  gpufleet.llm.node_setup:
    role: nvidia
  register: __nvidia_result

- name: Finish after a reboot
  ansible.builtin.include_role:
    name: gpufleet.llm.node
    tasks_from: reboot
  vars:
    __node_role: nvidia
    __node_reasons: "{{ __nvidia_result.reboot }}"
  when: __nvidia_result.reboot | length > 0
