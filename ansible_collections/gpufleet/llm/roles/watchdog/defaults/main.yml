---
watchdog_state: present
watchdog_servers: []
watchdog_interval: 300
watchdog_repair: true
watchdog_allow_host_wide: false
watchdog_backoff: 600
watchdog_max_attempts: 3
watchdog_ready_timeout: 300
watchdog_metrics_file: /var/lib/prometheus/node-exporter/gpufleet_watchdog.prom
