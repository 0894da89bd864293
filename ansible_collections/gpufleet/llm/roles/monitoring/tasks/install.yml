---
- name: Install the package
  run_once: true # noqa: run-once[task]
  delegate_to: "{{ __monitoring_host }}"
  when: __monitoring_prometheus.needs_package
  block:
    - name: Learn the package manager
      ansible.builtin.setup:
        gather_subset: ["!all", "!min", pkg_mgr]
      delegate_facts: true
      register: __monitoring_system

    - name: Install Prometheus with apt, without starting its own service
      ansible.builtin.apt:
        name: prometheus
        install_recommends: false # node_exporter, which would listen on every address
        update_cache: true
        cache_valid_time: 3600
        policy_rc_d: 101
      when: __monitoring_system.ansible_facts.ansible_pkg_mgr == 'apt'

    - name: Keep the package's own service from starting at the next boot, on every address
      ansible.builtin.systemd_service:
        name: prometheus
        enabled: false
      when: __monitoring_system.ansible_facts.ansible_pkg_mgr == 'apt' and not ansible_check_mode

    - name: Install Prometheus with another package manager
      ansible.builtin.package:
        name: prometheus
      when: __monitoring_system.ansible_facts.ansible_pkg_mgr != 'apt'
