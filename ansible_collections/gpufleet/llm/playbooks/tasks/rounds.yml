---
- name: Make the round trips that are known
  ansible.builtin.include_tasks: round.yml
  loop: "{{ range(__gpufleet.rounds) | list }}"
  loop_control:
    loop_var: __gpufleet_round

- name: Go on with those that their answers call for
  ansible.builtin.include_tasks: rounds.yml
  when: __gpufleet.rounds > 0
