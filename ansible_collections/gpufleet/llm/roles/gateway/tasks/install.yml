---
- name: Learn the package manager
  ansible.builtin.setup:
    gather_subset: ["!all", "!min", pkg_mgr]

- name: Install HAProxy with apt, without starting its own service
  ansible.builtin.apt:
    name: haproxy
    update_cache: true
    cache_valid_time: 3600
    policy_rc_d: 101
  when: ansible_facts.pkg_mgr == 'apt'

- name: Install HAProxy with another package manager
  ansible.builtin.package:
    name: haproxy
  when: ansible_facts.pkg_mgr != 'apt'
