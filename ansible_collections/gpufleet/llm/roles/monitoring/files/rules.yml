---
groups:
  - name: gpufleet
    rules:
      - record: domain:gpufleet_power_watts:sum
        expr: |
          sum by (domain, kind) (gpufleet_power_node_watts)
          + on (domain) group_left max by (domain) (gpufleet_power_overhead_watts)

      - alert: GpufleetOnCpu
        expr: gpufleet_server_backend{backend="cpu"} and on (fleet, node, server) gpufleet_server_cards > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.node }} has cards, and runs on the CPU. gpufleet.llm.doctor says why."

      - alert: GpufleetPartlyOnCpu
        expr: gpufleet_server_backend{backend="partial"} and on (fleet, node, server) gpufleet_server_requires_gpu == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.node }} runs partly on the CPU. gpufleet.llm.doctor says why."

      - alert: GpufleetServerDown
        expr: |
          gpufleet_server_healthy == 0
          unless on (fleet, node, server) gpufleet_server_status{status=~"stopped|changing"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.server }} on {{ $labels.node }} does not serve. gpufleet.llm.logs shows its log."

      - alert: GpufleetNoHealthyReplica
        expr: |
          max by (fleet, replica_of) (gpufleet_server_healthy) == 0
          and on (fleet, replica_of) gpufleet_server_status{status!~"stopped|changing"}
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica of {{ $labels.replica_of }} in {{ $labels.fleet }} is healthy."

      - alert: GpufleetModelUnreachable
        expr: gpufleet_gateway_healthy_replicas == 0 and gpufleet_gateway_replicas > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The gateway on {{ $labels.gateway }} reaches no healthy replica of {{ $labels.model }}."

      # A stopped model answers 503, as it should.
      - alert: GpufleetErrors
        expr: |
          sum by (fleet, model) (rate(gpufleet_gateway_requests_total{status=~"5.."}[5m]))
          / sum by (fleet, model) (rate(gpufleet_gateway_requests_total[5m])) > 0.05
          unless on (fleet, model) min_over_time(gpufleet_gateway_replicas[6m]) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} in {{ $labels.fleet }} fail."

      - alert: GpufleetPowerNearLimit
        expr: |
          domain:gpufleet_power_watts:sum{kind="measured"}
          / on (domain) min by (domain) (gpufleet_power_limit_watts) > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.domain }} is at {{ $value | humanizePercentage }} of its power limit."

      - alert: GpufleetCertificateExpiring
        expr: gpufleet_gateway_certificate_expiry_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of the gateway on {{ $labels.gateway }} has {{ $value | humanizeDuration }} left."

      - alert: GpufleetUsageNotRecorded
        expr: increase(gpufleet_gateway_usage_errors_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The gateway on {{ $labels.gateway }} cannot write its usage log. Its disk may be full."

      - alert: GpufleetCardBroken
        expr: gpufleet_card_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Card {{ $labels.card }} of {{ $labels.node }} cannot be used."

      - alert: GpufleetTargetDown
        expr: up{job=~"gpufleet-nodes|gpufleet-gateways"} == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "The metrics of {{ $labels.node }}{{ $labels.gateway }} at {{ $labels.instance }} do not answer."

      - alert: GpufleetReadingStale
        expr: time() - gpufleet_node_read_timestamp_seconds > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} was last read {{ $value | humanizeDuration }} ago. See journalctl -u gpufleet-metrics-read."
