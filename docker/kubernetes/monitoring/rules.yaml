# What follows `spec:` is a plain rules file, so keep that key last.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: audition
  labels: {app.kubernetes.io/part-of: audition}
spec:
  groups:
    - name: audition-gateway
      rules:
        # The second half is for a gateway whose pod has gone, and the third for one never seen.
        - alert: AuditionGatewayDown
          expr: |
            max by (namespace) (up{job="audition-gateway"}) == 0
            or (
              0 * max by (namespace) (max_over_time(up{job="audition-gateway"}[1d]))
              unless on (namespace) up{job="audition-gateway"}
            )
            or absent_over_time(up{job="audition-gateway"}[1d])
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: >-
              The gateway gives no metrics: it is down, cannot read the registry, or lacks the
              metrics token. Run `audition status`, and read its pod's log.

        - alert: AuditionGatewayErrors
          expr: |
            sum by (namespace) (rate(audition_gateway_requests_total{route!~"/health|/ready|/metrics", status=~"5.."}[5m]))
            / sum by (namespace) (rate(audition_gateway_requests_total{route!~"/health|/ready|/metrics"}[5m]))
            > 0.05
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of the gateway's requests fail. Run
              `audition status`, and read its pod's log.

    - name: audition-services
      rules:
        - alert: AuditionServiceDown
          expr: up{job="audition-services"} == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              The service {{ $labels.pod }} gives no metrics. Read its log. If it is well, it lacks
              the metrics token: delete the pod, and its successor will have it.

        # `reconcile` has five minutes to notice, and a service fifteen to load.
        - alert: AuditionServiceMissing
          expr: |
            max by (namespace) (audition_submissions{status="deployed"})
            - max by (namespace) (audition_parked_submissions)
            - (
              count by (namespace) (count by (namespace, submission_id) (audition_service_info))
              or 0 * max by (namespace) (audition_submissions{status="deployed"})
            )
            > 0
          for: 20m
          labels: {severity: critical}
          annotations:
            summary: >-
              Deployed models with no service in sight: {{ $value }}. `audition doctor` names them,
              and `audition reconcile` restarts them. If it finds none, check Prometheus's targets.

        - alert: AuditionServiceErrors
          expr: |
            sum by (namespace, submission_id) (
              rate(audition_service_requests_total{route="/chat", status=~"5.."}[5m])
            )
            / sum by (namespace, submission_id) (
              rate(audition_service_requests_total{route="/chat"}[5m])
            )
            > 0.05
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of the chats with {{ $labels.submission_id }} fail.
              Read its pod's log, then run `audition redeploy {{ $labels.submission_id }}`.

        - alert: AuditionServiceOverloaded
          expr: |
            sum by (namespace, submission_id) (
              rate(audition_service_overloads_total[5m])
            )
            / sum by (namespace, submission_id) (
              rate(audition_service_requests_total{route="/chat"}[5m])
            )
            > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $labels.submission_id }} turns away {{ $value | humanizePercentage }} of its chats.
              Raise `services.min_replicas` or `services.max_replicas`, and redeploy it.

        - alert: AuditionServiceSlow
          expr: |
            histogram_quantile(0.95, sum by (namespace, submission_id, le) (
              rate(audition_service_request_seconds_bucket{route="/chat"}[5m])
            ))
            > 20
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: >-
              One chat in twenty with {{ $labels.submission_id }} takes over 20 s. Give it more
              replicas, or run `audition resubmit` with a lower best_of.

    - name: audition-flows
      rules:
        # Not a refusal or a model's own fault, which is its submitter's to mend. A crash turns
        # `permanent` once `reconcile` has given up on it.
        - alert: AuditionDeploysFailing
          expr: |
            sum by (namespace, code) (max by (namespace, kind, code) (
              audition_recent_failures{kind=~"platform|transient"}
              or audition_recent_failures{code=~"block_invalid|deadline_exceeded|disk_full|engine_died|engine_failed|internal_error|pod_evicted|run_crashed|service_died"}
            ))
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              Models that failed with {{ $labels.code }} in the last hour: {{ $value }}.
              `audition list --error {{ $labels.code }}` finds them, and `audition show` gives the fix.

        # A conversion may take four hours. Only the wait for GPUs has no deadline.
        - alert: AuditionDeployStuck
          expr: max by (namespace) (audition_longest_wait_seconds{status="pending"}) > 5 * 3600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              A deploy has been pending for over five hours. `audition list --status pending` finds
              it. If it waits for GPUs, deactivate a model or raise `gpu_budget`.

        - alert: AuditionTeardownStuck
          expr: max by (namespace) (audition_longest_wait_seconds{status="tearing_down"}) > 3600
          for: 5m
          labels: {severity: warning}
          annotations:
            summary: >-
              A teardown has taken over an hour. `audition list --status tearing_down` finds it, and
              `audition logs` says what fails.

        - alert: AuditionReconcileStopped
          expr: time() - max by (namespace) (audition_reconciled_timestamp_seconds) > 20 * 60
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: >-
              No reconcile has succeeded lately, so Prefect or its workers may be down, and
              nothing is repaired. Run `audition status`, then `audition reconcile`.
