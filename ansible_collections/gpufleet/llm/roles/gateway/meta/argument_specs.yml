---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Put HAProxy in front of a fleet
    options:
      gateway_state:
        description: Whether it runs.
        type: str
        choices:
          - present
          - absent
        default: present
      gateway_bind:
        description: 'Where it listens: loopback, an address, docker or private.'
        type: str
        default: 127.0.0.1
      gateway_port:
        description: Its port.
        type: int
        default: 11400
      gateway_keys:
        description: Named keys, each with its limits.
        type: dict
        no_log: true
      gateway_tokens:
        description: Tokens with no name or limits. With neither these nor keys, it lets anyone in.
        type: list
        elements: raw
        no_log: true
      gateway_routes:
        description: Aliases, canaries and fallbacks.
        type: dict
      gateway_cors:
        description: The origins of the web pages that may call it.
        type: list
        elements: raw
      gateway_certificate:
        description: A PEM certificate chain on the node. With one, it speaks only TLS.
        type: str
      gateway_certificate_key:
        description: The chain's private key, unless that is in the same file.
        type: str
        no_log: false
      gateway_management:
        description: Let clients with no named key also pull, copy and delete models.
        type: bool
        default: false
      gateway_metrics_port:
        description: The port of its metrics for Prometheus; default none.
        type: int
      gateway_metrics_bind:
        description: Where the metrics listen. They take no key.
        type: str
        default: 127.0.0.1
      gateway_usage_days:
        description: Days that the usage log is kept.
        type: int
        default: 90
      gateway_max_request:
        description: The largest request. It is read whole to find its model.
        type: raw
        default: 16
      gateway_max_buffered:
        description: The memory for large requests whose answer has not begun. More of them wait.
        type: raw
        default: 256
      gateway_idle_timeout:
        description: Seconds that a client or a server may stay silent.
        type: float
        default: 900
      gateway_drain_timeout:
        description: Seconds that a change waits for a server's requests to end.
        type: float
        default: 600
      gateway_owner:
        description: The name of the fleet that it stands in front of.
        type: str
        default: '{{ gpufleet.name | default('''') }}'
      gateway_hosts:
        description: The fleet's hosts.
        type: str
        default: '{{ gpufleet_hosts | default(''all'') }}'
