---
- name: Sum the gateways' requests and tokens
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  tasks:
    - name: Ask the nodes
      gpufleet.llm.usage_info:
        owner: "{{ gpufleet_owner | default(omit) }}"
        since: "{{ gpufleet_since | default(omit) }}"
        until: "{{ gpufleet_until | default(omit) }}" # noqa: jinja[spacing]
        days: "{{ gpufleet_days | default(omit) }}"
      register: __gpufleet_usage

    - name: Add up their sums
      run_once: true # noqa: run-once[task]
      ansible.builtin.set_fact:
        __gpufleet_sums: >-
          {{ ansible_play_hosts | map('extract', hostvars, '__gpufleet_usage')
             | gpufleet.llm._usage(gpufleet_by | default('day,key,model'), __gpufleet_unread,
                                   gpufleet_usage | default(none)) }}
      vars:
        __gpufleet_unread: "{{ ansible_play_hosts_all | difference(ansible_play_hosts) | sort }}"

    - name: Show the usage
      run_once: true # noqa: run-once[task]
      ansible.builtin.debug:
        msg: "{{ __gpufleet_sums.table }}"

    - name: Write it on the controller
      run_once: true # noqa: run-once[task]
      delegate_to: localhost
      ansible.builtin.copy:
        content: "{{ __gpufleet_sums.file }}"
        dest: "{{ gpufleet_usage | expanduser | realpath }}"
        mode: "0644"
      diff: false
      when: __gpufleet_sums.file is not none
      vars:
        ansible_become: false
        ansible_connection: local
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
