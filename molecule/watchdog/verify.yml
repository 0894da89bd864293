---
- name: See the timer repair the server
  hosts: all
  gather_facts: false
  tasks:
    - name: Wait for the metrics
      ansible.builtin.raw: cat {{ watchdog_metrics_file }} /etc/systemd/system/watched.service.d/*
      register: written
      until: written.rc == 0
      retries: 100
      delay: 2
      changed_when: false

    - name: Check that one repair has brought it onto the GPU
      ansible.builtin.assert:
        that: item in written.stdout_lines
        quiet: true
      loop:
        - gpufleet_ollama_backend{server="watched.service",runs_in="systemd",backend="gpu"} 1
        - gpufleet_watchdog_attempts{server="watched.service",runs_in="systemd"} 1
        - gpufleet_watchdog_errors 0
        - UnsetEnvironment=ROCR_VISIBLE_DEVICES
