---
driver:
  name: default
prerun: false
platforms:
  - name: guest
provisioner:
  name: ansible
  playbooks:
    create: ../watchdog/create.yml
    destroy: ../watchdog/destroy.yml
  inventory:
    host_vars:
      guest:
        # GPUFLEET_LAB_GUEST is the folder of a guest that the caller holds.
        lab_guest: "{{ lookup('env', 'GPUFLEET_LAB_GUEST') or playbook_dir ~ '/../../.lab/guest/up' }}"
        ansible_ssh_args: "-F {{ (lab_guest ~ '/ssh_config') | quote }}"
        ansible_pipelining: true
        ansible_python_interpreter: /usr/bin/python3
        ansible_ssh_timeout: 60
        gpufleet_state_dir: /srv/fronted
        gateway_owner: prod
        gateway_port: 443
        gateway_tokens: [lab-token-0123456789]
scenario:
  test_sequence: [create, converge, idempotence, verify, cleanup, destroy]
