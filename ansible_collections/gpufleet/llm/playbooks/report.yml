---
- name: Draw the fleet
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  vars:
    __gpufleet_spec: "{{ gpufleet | default({'name': 'none'}) }}"
    __gpufleet_everyone: "{{ query('ansible.builtin.inventory_hostnames', gpufleet_hosts | default('all')) }}"
    __gpufleet_facts: "{{ ansible_play_hosts | map('extract', hostvars, ['ansible_facts', 'gpufleet_node']) }}"
    __gpufleet_days: "{{ gpufleet_days | default(7) }}"
    __gpufleet_path: >-
      {{ gpufleet_report | default('gpufleet-report') | expanduser | realpath | regex_replace('[.](html|json)$', '') }}
  tasks:
    - name: Check the spec and read the nodes
      ansible.builtin.import_tasks: tasks/read.yml

    - name: Ask the servers where their models run
      gpufleet.llm.instance_info:
      register: __gpufleet_found

    - name: Ask the gateways for their traffic
      gpufleet.llm.usage_info:
        days: "{{ __gpufleet_days }}"
      register: __gpufleet_usage
      when: ansible_facts.gpufleet_node.gateways | default([]) | length > 0

    - name: Draw the report
      run_once: true # noqa: run-once[task]
      ansible.builtin.set_fact:
        __gpufleet_report: >-
          {{ gpufleet | default(none)
             | gpufleet.llm._report(__gpufleet_everyone, __gpufleet_facts, hostvars, __gpufleet_listed,
                                    __gpufleet_sums | gpufleet.llm._traffic(__gpufleet_days | int)) }}
      vars:
        __gpufleet_sums: "{{ ansible_play_hosts | map('extract', hostvars, '__gpufleet_usage') | reject('skipped') }}"
        __gpufleet_listed: >-
          {{ ansible_play_hosts | map('extract', hostvars, ['__gpufleet_found', 'instances']) | flatten(1) }}

    - name: Write it on the controller
      run_once: true # noqa: run-once[task]
      delegate_to: localhost
      ansible.builtin.copy:
        content: "{{ __gpufleet_report[item] }}"
        dest: "{{ __gpufleet_path }}.{{ item }}"
        mode: "0644"
      diff: false
      loop: [html, json]
      vars:
        ansible_become: false
        ansible_connection: local
        ansible_python_interpreter: "{{ ansible_playbook_python }}"

    - name: Say where it is
      run_once: true # noqa: run-once[task]
      ansible.builtin.debug:
        msg: ["{{ __gpufleet_path }}.html", "{{ __gpufleet_path }}.json"]
