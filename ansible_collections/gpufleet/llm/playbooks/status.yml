---
- name: Show what runs where
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  tasks:
    - name: Ask the nodes
      gpufleet.llm.instance_info:
        owner: "{{ gpufleet_owner | default(omit) }}"
        name: "{{ gpufleet_instance | default(omit) }}"
      register: __gpufleet_found

    - name: Show the servers
      run_once: true # noqa: run-once[task]
      ansible.builtin.debug:
        msg: >-
          {{ ansible_play_hosts | map('extract', hostvars, ['__gpufleet_found', 'instances']) | flatten(1)
             | gpufleet.llm._status_table(hostvars, ansible_play_hosts_all | difference(ansible_play_hosts) | sort) }}
