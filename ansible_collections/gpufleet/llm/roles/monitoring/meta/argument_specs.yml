---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Give Prometheus a fleet's metrics, alert rules and dashboard
    options:
      monitoring_state:
        description: Whether the node publishes metrics.
        type: str
        choices:
          - present
          - absent
        default: present
      monitoring_bind:
        description: 'Where the node''s metrics listen: loopback, an address, docker or private.'
        type: str
        default: 127.0.0.1
      monitoring_port:
        description: The port of the node's metrics.
        type: int
        default: 11402
      monitoring_allow_from:
        description: Only these addresses or networks, and loopback, may read them.
        type: list
        elements: raw
      monitoring_address:
        description: The name or address by which Prometheus reaches the node, if not that of bind.
        type: str
      monitoring_interval:
        description: Seconds from the end of one reading of the node to the next.
        type: int
        default: 30
      monitoring_hosts:
        description: The fleet's hosts.
        type: str
        default: '{{ gpufleet_hosts | default(''all'') }}'
      monitoring_facility:
        description: The racks and their budgets, as in the spec.
        type: dict
        default: '{{ gpufleet.facility | default({}, true) }}'
      monitoring_rules:
        description: A rule file on the controller, in place of the role's.
        type: path
      monitoring_prometheus_host:
        description: Prometheus's host; default the first by name.
        type: str
      monitoring_prometheus_dir:
        description: The folder for targets, rules and the dashboard.
        type: str
        default: /etc/gpufleet-monitoring
      monitoring_prometheus_install:
        description: Run a Prometheus for the fleet, and not only write files for your own.
        type: bool
        default: false
      monitoring_prometheus_bind:
        description: 'Where an installed Prometheus listens: loopback, an address, docker or private.'
        type: str
        default: 127.0.0.1
      monitoring_prometheus_port:
        description: The port of an installed Prometheus.
        type: int
        default: 9090
      monitoring_prometheus_retention_days:
        description: For how long an installed Prometheus keeps its data.
        type: int
        default: 15
      monitoring_prometheus_alertmanagers:
        description: Where an installed Prometheus sends alerts, each as HOST:PORT.
        type: list
        elements: raw
      monitoring_prometheus_service:
        description: The unit of your own Prometheus, to reload after a change.
        type: str
