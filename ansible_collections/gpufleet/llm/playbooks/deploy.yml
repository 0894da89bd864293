---
- name: Deploy the fleet
  hosts: "{{ gpufleet_hosts | default('all') }}"
  gather_facts: false
  vars:
    __gpufleet_newline: "\n"
    __gpufleet_spec: "{{ gpufleet | default(none) }}"
    # Also the hosts that --limit leaves out: what runs there is unknown, not gone.
    __gpufleet_everyone: "{{ query('ansible.builtin.inventory_hostnames', gpufleet_hosts | default('all')) }}"
    __gpufleet_facts: "{{ ansible_play_hosts | map('extract', hostvars, ['ansible_facts', 'gpufleet_node']) }}"
  tasks:
    - name: Check the spec and read the nodes
      ansible.builtin.import_tasks: tasks/read.yml

    - name: Plan
      run_once: true # noqa: run-once[task]
      no_log: true # the orders hold secrets
      ansible.builtin.set_fact:
        __gpufleet: >-
          {{ gpufleet | gpufleet.llm._rollout(__gpufleet_everyone, __gpufleet_facts, hostvars, ansible_check_mode) }}
        __gpufleet_answers: []
        __gpufleet_errors: []
        __gpufleet_halted: false
        __gpufleet_began: "{{ ansible_play_hosts }}"

    - name: Show the plan
      run_once: true # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ __gpufleet.lines }}"

    - name: Copy models from the controller
      ansible.builtin.copy:
        src: "{{ item.src }}"
        dest: "{{ item.dest }}"
        mode: "0600"
        directory_mode: "0755"
      diff: false
      loop: "{{ __gpufleet.uploads[inventory_hostname] | default([]) }}"
      loop_control:
        label: "{{ item.src }}"

    - name: Roll out, one wave at a time
      ansible.builtin.include_tasks: tasks/wave.yml
      loop: "{{ range(__gpufleet.waves | length) | list }}"
      loop_control:
        loop_var: __gpufleet_wave

    - name: Open the gateway again to what a failure left closed
      ansible.builtin.include_tasks: tasks/reroute.yml
      when: __gpufleet_halted and __gpufleet.routed and not ansible_check_mode

    - name: Show the servers
      run_once: true # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ (__gpufleet_all | gpufleet.llm._deploy_table(hostvars) + __gpufleet.notes) or ['No servers.'] }}"
      vars:
        __gpufleet_all: "{{ __gpufleet_began | map('extract', hostvars, '__gpufleet_answers') | flatten(1) }}"

    - name: Fail for what did not converge
      ansible.builtin.fail:
        msg: "{{ __gpufleet_problems | join(__gpufleet_newline) }}"
      vars:
        __gpufleet_problems: >-
          {{ __gpufleet_errors + (__gpufleet.problems if inventory_hostname == ansible_play_hosts[0] else []) }}
      when: __gpufleet_problems | length > 0
