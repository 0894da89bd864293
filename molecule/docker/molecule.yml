---
driver:
  name: default
prerun: false
platforms:
  - name: guest
provisioner:
  name: ansible
  playbooks:
    create: ../shared/create.yml
    prepare: ../shared/prepare.yml
    converge: ../shared/converge.yml
    verify: ../shared/verify.yml
    destroy: ../shared/destroy.yml
  inventory:
    host_vars:
      guest:
        lab_role: docker
        # GPUFLEET_LAB_BARE_GUEST is the folder of a guest that the caller holds.
        lab_guest: "{{ lookup('env', 'GPUFLEET_LAB_BARE_GUEST') or lookup('env', 'MOLECULE_PROJECT_DIRECTORY') ~ '/.lab/guest/bare/up' }}"
        ansible_ssh_args: "-F {{ (lab_guest ~ '/ssh_config') | quote }}"
        ansible_pipelining: true
        ansible_python_interpreter: /usr/bin/python3
        ansible_ssh_timeout: 60
        docker_users: [ops]
        docker_daemon: {log-opts: {max-size: 10m}}
scenario:
  test_sequence: [create, prepare, converge, idempotence, verify, destroy]
