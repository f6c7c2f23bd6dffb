groups:
  - name: moorage
    rules:
      - alert: MoorageNotScraped
        expr: absent(moorage_up)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Moorage has not been scraped for 5 minutes. It is down, or the token has expired.

      - alert: MoorageServiceDown
        expr: moorage_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The {{ $labels.component }} service does not answer.

      - alert: MoorageCallsFail
        expr: >
          sum by (component) (rate(moorage_rpc_total{code=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          / sum by (component) (rate(moorage_rpc_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the calls to {{ $labels.component }} fail.'

      - alert: MoorageLoopFails
        expr: increase(moorage_reconcile_errors_total[5m]) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.loop }} loop of {{ $labels.component }} keeps failing. The server's log says why.

      - alert: MoorageSchedulerLags
        expr: histogram_quantile(0.95, sum by (le) (rate(moorage_reconcile_lag_seconds_bucket{loop="schedule"}[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler takes {{ $value | humanizeDuration }} to look at a change.

      - alert: MoorageLeakFound
        expr: sum by (backend) (increase(moorage_leaks_found_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A sweep found something on {{ $labels.backend }} without a record. `moorage event --kind backend` names it.

      - alert: MoorageCloudRefusesCredentials
        expr: sum by (backend) (increase(moorage_provider_errors_total{kind="denied"}[15m])) > 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.backend }} refuses the credentials, so no machine there can be ended.'

      - alert: MoorageHostUnreachable
        expr: moorage_hosts{state="unreachable"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} of the hosts of {{ $labels.project }}/{{ $labels.fleet }} are silent.'

      - alert: MoorageGpuFaulty
        expr: moorage_faulty_gpus > 0
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.project }}/{{ $labels.fleet }} has a faulty GPU. `moorage fleet` says which.'

      - alert: MoorageGpuIdle
        expr: dstack_job_gpu_usage_ratio{dstack_run_type!="service"} < 0.05
        for: 1h
        labels: {severity: info}
        annotations:
          summary: GPU {{ $labels.dstack_gpu_num }} of {{ $labels.dstack_job_name }} has been idle for an hour.

      - alert: MoorageQueueWaitsLong
        expr: moorage_queue_wait_seconds > 6 * 3600
        labels: {severity: info}
        annotations:
          summary: A run of {{ $labels.project }} has waited {{ $value | humanizeDuration }}. `moorage why` says for what.

      - alert: MoorageServiceHasNoReplica
        expr: moorage_service_replicas_serving == 0 and moorage_service_replicas_desired > 0
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: No replica of {{ $labels.project }}/{{ $labels.service }} is serving.
