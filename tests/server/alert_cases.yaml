# For `promtool test rules`. Each alert gets a series that must fire it, and one that must not.
rule_files: [../../deploy/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'pyplex_model_ready{model="bad"}', values: 0+0x30}
      - {series: 'pyplex_model_ready{model="good"}', values: 0+0x5 1+0x25}
      - {series: 'pyplex_model_load_failed{model="bad"}', values: 1+0x30}
      - {series: 'pyplex_model_load_failed{model="good"}', values: 1+0x5 0+0x25}
      - {series: 'pyplex_inference_requests_total{model="bad",code="200"}', values: 0+90x30}
      - {series: 'pyplex_inference_requests_total{model="bad",code="504"}', values: 0+10x30}
      - {series: 'pyplex_inference_requests_total{model="good",code="400"}', values: 0+99x30}
      - {series: 'pyplex_inference_requests_total{model="good",code="500"}', values: 0+1x30}
      - {series: 'pyplex_requests_shed_total{model="bad",version="1"}', values: 0+60x30}
      - {series: 'pyplex_requests_shed_total{model="good",version="1"}', values: 0+1x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="bad",version="1",le="1"}', values: 0+80x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="bad",version="1",le="2.5"}', values: 0+100x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="bad",version="1",le="+Inf"}', values: 0+100x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="good",version="1",le="1"}', values: 0+99x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="good",version="1",le="2.5"}', values: 0+100x30}
      - {series: 'pyplex_queue_duration_seconds_bucket{model="good",version="1",le="+Inf"}', values: 0+100x30}
      - {series: 'pyplex_interpreters{python="bad",state="stuck"}', values: 1+0x30}
      - {series: 'pyplex_interpreters{python="good",state="stuck"}', values: 0+0x18 1+0x12}
      - {series: 'pyplex_interpreter_heap_bytes{interpreter="0"}', values: 0+10000000x300}
      - {series: 'pyplex_interpreter_heap_bytes{interpreter="1"}', values: 1000+0x290 4000000000+0x10}
      - {series: 'pyplex_log_lines_dropped_total{instance="bad"}', values: 0+0x18 7+0x12}
      - {series: 'pyplex_log_lines_dropped_total{instance="good"}', values: 7+0x30}
    alert_rule_test:
      - alertname: PyplexModelNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: "bad cannot serve. The repository's index says why."}
      - alertname: PyplexLoadsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "A version of bad does not load. See load_failed in the log."}
      - alertname: PyplexRequestsFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: bad}
            exp_annotations: {summary: "Over 5% of the requests for bad fail."}
      - alertname: PyplexSheddingLoad
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "bad is overloaded. Add interpreters or replicas."}
      - alertname: PyplexQueueSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: bad}
            exp_annotations: {summary: "Over 5% of the requests for bad wait for more than a second."}
      - alertname: PyplexInterpreterStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, python: bad, state: stuck}
            exp_annotations: {summary: "An interpreter is stuck, and has not been replaced."}
      - alertname: PyplexHeapGrowing
        eval_time: 5h
        exp_alerts:
          - exp_labels: {severity: warning, interpreter: "0"}
            exp_annotations: {summary: "Interpreter 0 has grown by 1 GiB in 3 hours."}
      - alertname: PyplexLogLinesDropped
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "Whatever reads the server's standard error is not keeping up."}
