---
- name: Install or remove the watchdog's timer
  gpufleet.llm.ollama_watchdog:
    state: "{{ watchdog_state }}"
    name: "{{ watchdog_servers }}"
    interval: "{{ watchdog_interval }}"
    repair: "{{ watchdog_repair }}"
    allow_host_wide: "{{ watchdog_allow_host_wide }}"
    backoff: "{{ watchdog_backoff }}"
    max_attempts: "{{ watchdog_max_attempts }}"
    ready_timeout: "{{ watchdog_ready_timeout }}"
    metrics_file: "{{ watchdog_metrics_file }}"
