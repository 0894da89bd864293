---
- name: Deploy the fleet
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  vars:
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
      gpufleet.llm.deploy_step: # noqa: args[module]
        stage: begin
        spec: "{{ gpufleet }}"
        everyone: "{{ __gpufleet_everyone }}"
        facts: "{{ __gpufleet_facts }}"
      register: __gpufleet

    - name: Roll out
      ansible.builtin.include_tasks: tasks/rounds.yml
      when: __gpufleet.rounds > 0

    - name: Show the servers
      run_once: true # noqa: run-once[task]
      gpufleet.llm.deploy_step: # noqa: args[module]
        stage: end
        rollout: "{{ __gpufleet }}"
      register: __gpufleet_end

    - name: Fail for what did not converge
      ansible.builtin.fail:
        msg: The fleet has not converged. The reasons are above.
      when: inventory_hostname in __gpufleet_end.failing
