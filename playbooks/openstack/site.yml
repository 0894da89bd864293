---
# From an empty OpenStack project to a model answering. It needs openstacksdk and the openstack.cloud collection:
#   OS_CLOUD=mycloud ansible-playbook playbooks/openstack/site.yml -e allow_from=198.51.100.7/32
# The server costs money until you shelve or delete it.
- name: Create the server
  ansible.builtin.import_playbook: provision.yml

- name: Wait for the first boot
  hosts: openstack_nodes
  gather_facts: false
  tasks:
    - name: Wait for SSH
      ansible.builtin.wait_for_connection:

    - name: Wait for cloud-init
      ansible.builtin.command: cloud-init status --wait
      changed_when: false
      failed_when: false # it only has to let go of the package manager

    - name: Mount the model volume
      gpufleet.llm.model_volume:
        volume: "{{ model_volume }}"

- name: Install the driver and Docker
  ansible.builtin.import_playbook: gpufleet.llm.setup
  vars:
    gpufleet_hosts: openstack_nodes
    gpufleet_reboot: true

- name: Serve a model
  ansible.builtin.import_playbook: gpufleet.llm.deploy
  vars:
    gpufleet_hosts: openstack_nodes
    gpufleet:
      name: example
      skus:
        chat-8b:
          models: [llama3.1:8b]
          devices:
            - {count: 1}
      instances:
        chat: {sku: chat-8b}
