# For `promtool test rules`. Each test has a case that must alert, beside ones that must not.
rule_files: [../../ansible_collections/gpufleet/llm/roles/monitoring/files/rules.yml]
tests:
  - name: only a server that has cards is alerted for the CPU, and a split only where it is not accepted
    interval: 1m
    input_series:
      - {series: 'gpufleet_server_backend{server="fell",node="a",backend="cpu"}', values: 1x9}
      - {series: 'gpufleet_server_cards{server="fell",node="a"}', values: 1x9}
      - {series: 'gpufleet_server_backend{server="fell",node="b",backend="cpu"}', values: 1x9}
      - {series: 'gpufleet_server_cards{server="fell",node="b"}', values: 0x9}
      - {series: 'gpufleet_server_backend{server="split",node="a",backend="partial"}', values: 1x9}
      - {series: 'gpufleet_server_requires_gpu{server="split",node="a"}', values: 1x9}
      - {series: 'gpufleet_server_backend{server="meant",node="a",backend="partial"}', values: 1x9}
      - {series: 'gpufleet_server_requires_gpu{server="meant",node="a"}', values: 0x9}
    alert_rule_test:
      - {alertname: GpufleetOnCpu, eval_time: 1m}
      - alertname: GpufleetOnCpu
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, server: fell, node: a, backend: cpu}
            exp_annotations: {summary: "fell on a has cards, and runs on the CPU. gpufleet.llm.doctor says why."}
      - alertname: GpufleetPartlyOnCpu
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, server: split, node: a, backend: partial}
            exp_annotations: {summary: split on a runs partly on the CPU. gpufleet.llm.doctor says why.}

  - name: an instance is out when every replica is, unless it is stopped or being changed
    interval: 1m
    input_series:
      - {series: 'gpufleet_server_healthy{fleet="f",replica_of="out",server="out-1",node="a"}', values: 0x9}
      - {series: 'gpufleet_server_status{fleet="f",replica_of="out",server="out-1",node="a",status="dead"}', values: 1x9}
      - {series: 'gpufleet_server_healthy{fleet="f",replica_of="half",server="half-1",node="a"}', values: 0x9}
      - {series: 'gpufleet_server_status{fleet="f",replica_of="half",server="half-1",node="a",status="running"}', values: 1x9}
      - {series: 'gpufleet_server_healthy{fleet="f",replica_of="half",server="half-2",node="b"}', values: 1x9}
      - {series: 'gpufleet_server_healthy{fleet="f",replica_of="off",server="off-1",node="a"}', values: 0x9}
      - {series: 'gpufleet_server_status{fleet="f",replica_of="off",server="off-1",node="a",status="stopped"}', values: 1x9}
      - {series: 'gpufleet_server_healthy{fleet="f",replica_of="new",server="new-1",node="a"}', values: 0x9}
      - {series: 'gpufleet_server_status{fleet="f",replica_of="new",server="new-1",node="a",status="changing"}', values: 1x9}
    alert_rule_test:
      - alertname: GpufleetNoHealthyReplica
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, fleet: f, replica_of: out}
            exp_annotations: {summary: No replica of out in f is healthy.}
      - alertname: GpufleetServerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: f, replica_of: out, server: out-1, node: a}
            exp_annotations: {summary: out-1 on a does not serve. gpufleet.llm.logs shows its log.}
          - exp_labels: {severity: warning, fleet: f, replica_of: half, server: half-1, node: a}
            exp_annotations: {summary: half-1 on a does not serve. gpufleet.llm.logs shows its log.}

  - name: the gateway's failures alert, but not its clients' faults or a stopped model
    interval: 1m
    input_series:
      - {series: 'gpufleet_gateway_replicas{fleet="f",gateway="g",model="bad"}', values: 2x20}
      - {series: 'gpufleet_gateway_healthy_replicas{fleet="f",gateway="g",model="bad"}', values: 0x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="bad",status="502"}', values: 0+10x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="bad",status="200"}', values: 0+90x20}
      - {series: 'gpufleet_gateway_replicas{fleet="f",gateway="g",model="off"}', values: 0x20}
      - {series: 'gpufleet_gateway_healthy_replicas{fleet="f",gateway="g",model="off"}', values: 0x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="off",status="503"}', values: 0+10x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="fine",status="429"}', values: 0+50x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="fine",status="499"}', values: 0+49x20}
      - {series: 'gpufleet_gateway_requests_total{fleet="f",model="fine",status="500"}', values: 0+1x20}
      - {series: 'gpufleet_gateway_usage_errors_total{gateway="g"}', values: 0+1x20}
      - {series: 'gpufleet_gateway_usage_errors_total{gateway="h"}', values: 3x20}
    alert_rule_test:
      - alertname: GpufleetModelUnreachable
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, fleet: f, gateway: g, model: bad}
            exp_annotations: {summary: The gateway on g reaches no healthy replica of bad.}
      - alertname: GpufleetErrors
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, fleet: f, model: bad}
            exp_annotations: {summary: 10% of the requests for bad in f fail.}
      - alertname: GpufleetUsageNotRecorded
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, gateway: g}
            exp_annotations: {summary: The gateway on g cannot write its usage log. Its disk may be full.}

  - name: a rack's nodes add up and its overhead counts once, and a full reservation alone is no alert
    interval: 1m
    input_series:
      - {series: 'gpufleet_power_node_watts{domain="rack r1",node="a",kind="measured"}', values: 400x9}
      - {series: 'gpufleet_power_node_watts{domain="rack r1",node="b",kind="measured"}', values: 250x9}
      - {series: 'gpufleet_power_overhead_watts{domain="rack r1",node="a"}', values: 300x9}
      - {series: 'gpufleet_power_overhead_watts{domain="rack r1",node="b"}', values: 300x9}
      - {series: 'gpufleet_power_limit_watts{domain="rack r1",node="a"}', values: 1000x9}
      - {series: 'gpufleet_power_limit_watts{domain="rack r1",node="b"}', values: 1000x9}
      - {series: 'gpufleet_power_node_watts{domain="rack r2",node="c",kind="measured"}', values: 100x9}
      - {series: 'gpufleet_power_node_watts{domain="rack r2",node="c",kind="reserved"}', values: 850x9}
      - {series: 'gpufleet_power_overhead_watts{domain="rack r2",node="c"}', values: 150x9}
      - {series: 'gpufleet_power_limit_watts{domain="rack r2",node="c"}', values: 1000x9}
    alert_rule_test:
      - alertname: GpufleetPowerNearLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, domain: rack r1}
            exp_annotations: {summary: rack r1 is at 95% of its power limit.}

  - name: a certificate alerts in its last two weeks
    interval: 1m
    input_series:
      - {series: 'gpufleet_gateway_certificate_expiry_seconds{gateway="g"}', values: 864060x9}
      - {series: 'gpufleet_gateway_certificate_expiry_seconds{gateway="h"}', values: 1296000x9}
    alert_rule_test:
      - alertname: GpufleetCertificateExpiring
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, gateway: g}
            exp_annotations: {summary: The certificate of the gateway on g has 10d 0h 0m 0s left.}

  - name: a node that cannot be read alerts, and an engine without metrics does not
    interval: 1m
    input_series:
      - {series: 'up{job="gpufleet-nodes",node="a",instance="a:1"}', values: 0x20}
      - {series: 'up{job="gpufleet-engines",node="b"}', values: 0x20}
      - {series: 'gpufleet_node_read_timestamp_seconds{node="b"}', values: 0x20}
      - {series: 'gpufleet_node_read_timestamp_seconds{node="c"}', values: 0+60x20}
      - {series: 'gpufleet_card_healthy{node="c",card="GPU-1"}', values: 0x20}
      - {series: 'gpufleet_card_healthy{node="c",card="GPU-2"}', values: 1x20}
    alert_rule_test:
      - alertname: GpufleetTargetDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: gpufleet-nodes, node: a, instance: "a:1"}
            exp_annotations: {summary: "The metrics of a at a:1 do not answer."}
      - alertname: GpufleetReadingStale
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: b}
            exp_annotations: {summary: b was last read 11m 0s ago. See journalctl -u gpufleet-metrics-read.}
      - alertname: GpufleetCardBroken
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, node: c, card: GPU-1}
            exp_annotations: {summary: Card GPU-1 of c cannot be used.}
