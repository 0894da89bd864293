---
- name: Say that the node needs a reboot
  ansible.builtin.debug:
    msg: "A reboot is needed: {{ __node_reasons | join('; ') }}."
  when: ansible_check_mode

- name: Stop where a reboot is not allowed
  ansible.builtin.fail:
    msg: >-
      The driver is installed, but needs a reboot: {{ __node_reasons | join('; ') }}.
      Reboot the node and run setup again, or set gpufleet_reboot to true.
  when: not ansible_check_mode and not gpufleet_reboot | default(false) | bool

- name: Reboot and finish
  when: not ansible_check_mode
  block:
    - name: Reboot
      ansible.builtin.reboot:
        msg: gpufleet setup is loading a GPU driver
        reboot_timeout: "{{ gpufleet_reboot_timeout | default(1200) }}"
        # Its status is not zero while any unit has failed, which is no concern of ours.
        test_command: systemctl is-system-running --wait | grep -Eq 'running|degraded'

    - name: Finish, and see that the driver works
      gpufleet.llm.node_setup:
        role: "{{ __node_role }}"
      register: __node_rebooted

    - name: Stop if the reboot has not helped
      ansible.builtin.fail:
        msg: "Even after a reboot, {{ __node_rebooted.reboot | join('; ') }}. See `dmesg`, and the kernel's command line."
      when: __node_rebooted.reboot | length > 0
