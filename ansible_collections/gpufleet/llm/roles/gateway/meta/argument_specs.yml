---
# Written by scripts/role_files.py.
argument_specs:
  main:
    short_description: Put HAProxy in front of a fleet
    options:
      gateway_owner:
        description: The name of the fleet that it stands in front of.
        type: str
        default: '{{ gpufleet.name | default('''') }}'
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
      gateway_tokens:
        description: The bearer tokens that it accepts; none lets anyone in.
        type: list
        elements: raw
        no_log: true
      gateway_certificate:
        description: A PEM certificate chain on the node. With one, it speaks only TLS.
        type: str
      gateway_certificate_key:
        description: The chain's private key, unless that is in the same file.
        type: str
        no_log: false
      gateway_management:
        description: Also pass on the routes that pull, copy, delete and inspect models.
        type: bool
        default: false
      gateway_max_request:
        description: The largest request. It is read whole to find its model.
        type: raw
        default: 16
      gateway_idle_timeout:
        description: Seconds that a client or a server may stay silent.
        type: float
        default: 900
      gateway_drain_timeout:
        description: Seconds that a change waits for a server's requests to end.
        type: float
        default: 600
      gateway_hosts:
        description: The fleet's hosts.
        type: str
        default: '{{ gpufleet_hosts | default(''all'') }}'
