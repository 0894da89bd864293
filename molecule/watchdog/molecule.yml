---
driver:
  name: default
prerun: false
platforms:
  - name: guest
provisioner:
  name: ansible
  inventory:
    host_vars:
      guest:
        # GPUFLEET_LAB_GUEST is the folder of a guest that the caller holds.
        lab_guest: "{{ lookup('env', 'GPUFLEET_LAB_GUEST') or playbook_dir ~ '/../../.lab/guest/up' }}"
        ansible_ssh_args: "-F {{ (lab_guest ~ '/ssh_config') | quote }}"
        ansible_pipelining: true
        ansible_python_interpreter: /usr/bin/python3
        ansible_ssh_timeout: 60
        gpufleet_state_dir: /srv/watched/state
        gpufleet_gpus: [{id: GPU-1, vendor: amd, model: Radeon RX 7900 XTX, gfx: gfx1100}]
        watchdog_servers: [watched]
        watchdog_interval: 20
        watchdog_metrics_file: /srv/watched/metrics/watchdog.prom
scenario:
  test_sequence: [create, prepare, check, converge, idempotence, verify, cleanup, destroy]
