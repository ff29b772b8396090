groups:
  - name: fusebox
    rules:
      # A circuit that nobody calls stays open, so it takes rejections as well. They must go on:
      # "for" is longer than the window, so that one rejection, or one burst, has left it by then.
      - alert: FuseboxCircuitOpen
        expr: |
          sum by (job, host, route) (fusebox_circuits{state!="closed"}) > 0
          and sum by (job, host, route) (rate(fusebox_rejections_total{reason="circuit_open"}[2m])) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "Calls to {{ $labels.host }}{{ with $labels.route }} {{ . }}{{ end }} are rejected: its circuit is open."
      - alert: FuseboxPartOpen
        expr: |
          sum by (job, host) (fusebox_open_parts) > 0
          and sum by (job, host) (rate(fusebox_rejections_total{reason="circuit_open"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some calls to {{ $labels.host }} are rejected: a route or a credential fails while the rest works."
      - alert: FuseboxHostFailing
        expr: |
          sum by (job, host) (rate(fusebox_attempts_total{outcome=~"status|timeout|connect|tls|network|slow"}[5m]))
          / sum by (job, host) (rate(fusebox_attempts_total[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the attempts to {{ $labels.host }} fail. Retries may be hiding it."
      - alert: FuseboxRetryBudgetSpent
        expr: sum by (job, host) (rate(fusebox_withheld_retries_total{reason="budget"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Failures of {{ $labels.host }} reach callers: the retry budget is spent."
      - alert: FuseboxOverloaded
        expr: sum by (job, host) (rate(fusebox_rejections_total{reason="overloaded"}[2m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Calls to {{ $labels.host }} are rejected at its configured or inferred limit."
