---
- name: Set up the nodes where that interrupts nothing
  hosts: "{{ gpufleet_hosts | default('all') | gpufleet.llm._hosts(groups) }}"
  gather_facts: false
  become: true
  tasks:
    - name: Set up the node
      ansible.builtin.include_role:
        name: gpufleet.llm.node
      vars:
        __node_spare_the_busy: true

    - name: Leave the others for their batch
      ansible.builtin.group_by:
        key: gpufleet_setup_{{ 'batched' if __node_survey.disruptive else 'done' }}
      changed_when: false

- name: Set up the other nodes, a batch at a time
  hosts: "{{ groups.gpufleet_setup_batched | default('!all') }}"
  gather_facts: false
  become: true
  serial: "{{ gpufleet_batch | default(1) }}"
  any_errors_fatal: true
  tasks:
    - name: Set up the node
      ansible.builtin.include_role:
        name: gpufleet.llm.node
