groups:
  - name: grammargate
    rules:
      - alert: GrammargateUnreachable
        expr: up{job="grammargate"} == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No ingress replica answers. Check the head node and `serve status`.
      - alert: GrammargateTierDown
        expr: max by (deployment) (grammargate_replicas) == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.deployment }} has no replica. `serve status` says why."
      - alert: GrammargateServerErrors
        expr: >-
          sum(rate(grammargate_requests_total{route=~"/v1/.*|grpc", status=~"5.."}[5m]))
          / sum(rate(grammargate_requests_total{route=~"/v1/.*|grpc"}[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: Over 2% of requests get a 5xx. See the refusals by reason.
      - alert: GrammargateRepliesViolateConstraints
        expr: >-
          sum(rate(grammargate_finish_checks_total{outcome="constraint_violated"}[15m]))
          / sum(rate(grammargate_finish_checks_total[15m])) > 0.01
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Over 1% of checked replies break their schema, and are refused.
      - alert: GrammargateCompileQueueSlow
        expr: >-
          histogram_quantile(0.9, sum by (le) (rate(grammargate_queue_wait_seconds_bucket{pool="compile"}[5m]))) > 1
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: Compile jobs wait over a second. Raise the pool's maximum, or add CPU nodes.
      - alert: GrammargateMasksSlow
        expr: >-
          histogram_quantile(0.99, sum by (le, deployment) (rate(grammargate_mask_seconds_bucket[5m]))) > 0.025
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Masks slow {{ $labels.deployment }}'s steps. See the costliest tenants."
      - alert: GrammargateModelSaturated
        expr: avg by (deployment) (vllm:num_requests_waiting) > 32
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Requests queue in {{ $labels.deployment }}. Raise its maximum, or add GPUs."
