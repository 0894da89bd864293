---
argument_specs:
  main:
    short_description: Keep Ollama on the GPU with a systemd timer
    description: Diagnoses every Ollama on the node from time to time, repairs it, and writes metrics. Needs root.
    options:
      watchdog_state:
        description: Whether the watchdog is installed.
        type: str
        choices: [present, absent]
        default: present
      watchdog_servers:
        description: Only these servers, by container or unit name. Empty for all.
        type: list
        elements: str
        default: []
      watchdog_interval:
        description: Seconds from the end of one check to the next.
        type: int
        default: 300
      watchdog_repair:
        description: Whether to repair; false only reports.
        type: bool
        default: true
      watchdog_allow_host_wide:
        description: Allow registering the NVIDIA runtime, which restarts Docker, and reloading nvidia_uvm.
        type: bool
        default: false
      watchdog_backoff:
        description: Seconds between a server's first and second repair; doubled for each further.
        type: int
        default: 600
      watchdog_max_attempts:
        description: The most repairs of one server in 24 hours.
        type: int
        default: 3
      watchdog_ready_timeout:
        description: Seconds that a repaired server has to start and to load its model.
        type: int
        default: 300
      watchdog_metrics_file:
        description: The Prometheus text file to write.
        type: str
        default: /var/lib/prometheus/node-exporter/gpufleet_watchdog.prom
