---
- name: Create a GPU server, and add it to the group openstack_nodes
  hosts: localhost
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
    node_name: gpu1
    gpu: [4090-24, a5000, a100-80]
    external_network: public
    login: ubuntu
    identity_file: ~/.ssh/id_ed25519
    host_key_file: ~/.ssh/gpufleet-host-{{ node_name }}
    volume_gib: 200
  tasks:
    - name: Insist on the addresses that may connect
      ansible.builtin.assert:
        that: allow_from is defined
        fail_msg: Give the address that you connect from, as in -e allow_from=198.51.100.7/32.
        quiet: true

    - name: Look for the server
      openstack.cloud.server_info:
        name: "{{ node_name }}"
      register: existing

    # Once a server exists, a changed catalogue does not matter.
    - name: Choose from the catalogue
      when: existing.servers | length == 0
      block:
        - name: List the flavors
          openstack.cloud.compute_flavor_info:
          register: offered

        - name: List the images
          openstack.cloud.image_info:
          register: published

        - name: Choose a flavor and an image
          ansible.builtin.set_fact:
            flavor: "{{ offered.flavors | gpufleet.llm.pick_flavor(gpu) }}"
            image: "{{ published.images | gpufleet.llm.pick_image }}"

    - name: Upload the key pair
      openstack.cloud.keypair:
        name: "{{ node_name }}"
        public_key: "{{ lookup('ansible.builtin.file', identity_file | expanduser ~ '.pub') }}"

    - name: Create the network
      openstack.cloud.network:
        name: "{{ node_name }}"

    - name: Create the subnet
      openstack.cloud.subnet:
        name: "{{ node_name }}"
        network: "{{ node_name }}"
        cidr: 10.77.0.0/24

    - name: Create the router
      openstack.cloud.router:
        name: "{{ node_name }}"
        network: "{{ external_network }}"
        interfaces: ["{{ node_name }}"]

    - name: Admit SSH from the given address only
      openstack.cloud.security_group:
        name: "{{ node_name }}"
        security_group_rules:
          - {protocol: tcp, port_range_min: 22, port_range_max: 22, remote_ip_prefix: "{{ allow_from }}"}
          - {direction: egress}

    - name: Create the model volume
      openstack.cloud.volume:
        name: "{{ node_name }}-models"
        size: "{{ volume_gib }}"
        volume_type: "{{ volume_type | default(omit) }}"
      register: models

    - name: Make the host key, so that it is known before the first connection
      ansible.builtin.command:
        argv: [ssh-keygen, -q, -t, ed25519, -N, "", -C, "", -f, "{{ host_key_file | expanduser }}"]
        creates: "{{ host_key_file | expanduser }}"

    - name: Create the server
      when: existing.servers | length == 0
      openstack.cloud.server:
        name: "{{ node_name }}"
        flavor: "{{ flavor.id }}"
        image: "{{ image.id }}"
        boot_from_volume: true
        volume_size: "{{ [80, image.min_disk or 0] | max }}"
        terminate_volume: true
        volumes: ["{{ models.volume.id }}"]
        network: "{{ node_name }}"
        security_groups: ["{{ node_name }}"]
        key_name: "{{ node_name }}"
        auto_ip: false
        timeout: 1200
        userdata: |
          #cloud-config
          {{ {'ssh_keys': keys} | to_json }}
      vars:
        keys:
          ed25519_private: "{{ lookup('ansible.builtin.file', host_key_file | expanduser, rstrip=false) }}"
          ed25519_public: "{{ lookup('ansible.builtin.file', host_key_file | expanduser ~ '.pub') }}"
      no_log: true # the host key
      register: created
      failed_when: false

    - name: Say why the server was not created
      ansible.builtin.fail:
        msg: "{{ created.msg }}"
      when: created is not skipped and created.server is not defined

    - name: Give it a floating IP
      openstack.cloud.floating_ip:
        server: "{{ node_name }}"
        network: "{{ external_network }}"
      register: floating

    - name: Add it to the inventory
      ansible.builtin.add_host:
        name: "{{ node_name }}"
        groups: openstack_nodes
        ansible_host: "{{ floating.floating_ip.floating_ip_address }}"
        ansible_user: "{{ login }}"
        ansible_become: true
        ansible_ssh_private_key_file: "{{ identity_file }}"
        ansible_ssh_common_args: >-
          -o StrictHostKeyChecking=yes -o UserKnownHostsFile=/dev/null
          -o 'KnownHostsCommand=/bin/echo * {{ lookup("ansible.builtin.file", host_key_file | expanduser ~ ".pub") }}'
        model_volume: "{{ models.volume.id }}"
      changed_when: false
