---
- name: "On the nodes: {{ __gpufleet.title | default('nothing is left') }}"
  gpufleet.llm.deploy_step: # noqa: args[module]
    stage: send
    call: "{{ __gpufleet.calls[inventory_hostname] }}"
    turn: "{{ __gpufleet.turn }}"
  when: inventory_hostname in __gpufleet.calls
  register: __gpufleet_sent

- name: Decide what comes next
  run_once: true # noqa: run-once[task]
  no_log: true # the orders hold secrets
  gpufleet.llm.deploy_step: # noqa: args[module]
    stage: advance
    rollout: "{{ __gpufleet }}"
  register: __gpufleet
