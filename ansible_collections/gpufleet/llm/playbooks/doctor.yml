---
- name: Find out whether Ollama is on the GPU
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  vars:
    # Check mode shows the repair without being asked for one.
    __gpufleet_treat: "{{ ansible_check_mode or gpufleet_repair | default(false) | bool }}"
  tasks:
    - name: Examine every Ollama
      gpufleet.llm.ollama_info:
        name: "{{ gpufleet_ollama | default(omit) }}"
        save_to: "{{ gpufleet_save_to | default(omit) }}"
      register: __gpufleet_examined
      when: not __gpufleet_treat or gpufleet_save_to is defined

    - name: Repair what can be repaired
      gpufleet.llm.ollama_remediate:
        name: "{{ gpufleet_ollama | default(omit) }}"
        allow_host_wide: "{{ gpufleet_allow_host_wide | default(omit) }}"
        override_cpu_choice: "{{ gpufleet_override_cpu_choice | default(omit) }}"
        retry: "{{ gpufleet_retry | default(omit) }}"
        ready_timeout: "{{ gpufleet_ready_timeout | default(omit) }}"
      register: __gpufleet_treated
      when: __gpufleet_treat

    - name: Show the diagnosis
      vars:
        __gpufleet_actions: >-
          {{ __gpufleet_examined.servers | default([]) | map(attribute='diagnosis.fix.actions') | flatten }}
        __gpufleet_hint: To see the repair, add --check --diff. To make it, add -e gpufleet_repair=true.
      ansible.builtin.debug:
        msg: >-
          {{ __gpufleet_treated.report if __gpufleet_treat
             else __gpufleet_examined.report + ([__gpufleet_hint] if __gpufleet_actions else []) }}
