---
- name: Find the cards, and refuse what cannot work
  gpufleet.llm.node_setup:
    role: node
  register: __node_survey

- name: Apply the roles that the node needs
  ansible.builtin.include_role:
    name: gpufleet.llm.{{ __node_needed }}
  loop: "{{ __node_survey.roles }}"
  loop_control:
    loop_var: __node_needed
  when: not (__node_survey.disruptive and __node_spare_the_busy | default(false))
