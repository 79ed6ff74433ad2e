# Example alerts for Prometheus. Set the thresholds to suit your models.
# docs/reference/monitoring.md describes the metrics.
groups:
  - name: pyplex
    rules:
      - alert: PyplexModelNotReady
        expr: pyplex_model_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} cannot serve. The repository's index says why."

      # An older version may still be serving.
      - alert: PyplexLoadsFailing
        expr: pyplex_model_load_failed == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A version of {{ $labels.model }} does not load. See load_failed in the log."

      - alert: PyplexRequestsFailing
        expr: |
          sum without (code) (rate(pyplex_inference_requests_total{code=~"5.."}[5m]))
            / sum without (code) (rate(pyplex_inference_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} fail."

      - alert: PyplexSheddingLoad
        expr: sum without (version) (rate(pyplex_requests_shed_total[5m])) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is overloaded. Add interpreters or replicas."

      - alert: PyplexQueueSlow
        expr: |
          histogram_quantile(0.95, sum without (version) (rate(pyplex_queue_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of the requests for {{ $labels.model }} wait for more than a second."

      - alert: PyplexInterpreterStuck
        expr: pyplex_interpreters{state="stuck"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "An interpreter is stuck, and has not been replaced."

      # The lowest value of an hour leaves out what single requests take.
      - alert: PyplexHeapGrowing
        expr: |
          min_over_time(pyplex_interpreter_heap_bytes[1h])
            - min_over_time(pyplex_interpreter_heap_bytes[1h] offset 3h) > 2 ^ 30
        labels: {severity: warning}
        annotations:
          summary: "Interpreter {{ $labels.interpreter }} has grown by 1 GiB in 3 hours."

      - alert: PyplexLogLinesDropped
        expr: increase(pyplex_log_lines_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Whatever reads the server's standard error is not keeping up."
