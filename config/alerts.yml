# Prometheus rules. Scrape /metrics on each process's telemetry port, one target for each process.
# `fraudgate status` gives the detail behind any of these.
groups:
  - name: fraudgate-screening
    rules:
      - alert: FraudgateNoScreener
        expr: absent(fraudgate_ready{role=~"screen|serve"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No screener or `serve` is ready, so transactions are going undecided.

      - alert: FraudgateMostlyDeadLetters
        # Only screeners count transactions, so the collectors' dead letters drop out.
        expr: >
          sum without (cause) (rate(fraudgate_dead_letters_total[2m]))
          / rate(fraudgate_transactions_total[2m]) > 0.5
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Most input to {{ $labels.instance }} is invalid. Has its schema changed?
          action: fraudgate dead-letters list

      - alert: FraudgateLostToRetention
        # The loss is found as a process starts, often before the first scrape, so no rate shows it.
        expr: fraudgate_lost_to_retention_total > 0
        labels: {severity: critical}
        annotations:
          summary: Kafka deleted {{ $value }} records of {{ $labels.topic }} before they were read.
          action: Send them again from their source, then restart {{ $labels.instance }}.

      - alert: FraudgateSlowDecisions
        expr: >
          histogram_quantile(
            0.99, sum by (job, le) (rate(fraudgate_decision_latency_seconds_bucket[5m]))
          ) > 5
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: More than 1% of transactions wait over 5 s for their decision.
          action: Add screeners, up to one for each partition.

      - alert: FraudgateNoTransactions
        expr: sum by (job) (rate(fraudgate_transactions_total[10m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No transaction has arrived for 20 minutes.

      - alert: FraudgateDeadLetters
        expr: sum by (job, cause) (increase(fraudgate_dead_letters_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Messages were set aside as {{ $labels.cause }}.
          action: fraudgate dead-letters list

      - alert: FraudgateBlockRateJumped
        expr: >
          sum by (job) (rate(fraudgate_decisions_total{action="block"}[10m]))
          / sum by (job) (rate(fraudgate_decisions_total[10m]))
          > 3 * sum by (job) (rate(fraudgate_decisions_total{action="block"}[6h] offset 10m))
          / sum by (job) (rate(fraudgate_decisions_total[6h] offset 10m))
          and sum by (job) (increase(fraudgate_decisions_total{action="block"}[10m])) > 50
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The share of blocks has tripled. It may be an attack, or a wrong threshold.
          action: fraudgate thresholds history

      - alert: FraudgateScreenersDisagree
        expr: max by (job) (fraudgate_policy_version) != min by (job) (fraudgate_policy_version)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Screeners are deciding under different policy versions.

  - name: fraudgate-serving
    rules:
      - alert: FraudgateRoleLost
        # One that was ready within the day, though the other way in may still work.
        expr: >
          max by (role) (max_over_time(fraudgate_ready{role=~"screen|serve"}[24h])) == 1
          unless max by (role) (fraudgate_ready) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No {{ $labels.role }} process is ready any more.

      - alert: FraudgateRefusingCheckouts
        expr: >
          sum by (job) (rate(fraudgate_http_replies_total{status!="200"}[2m]))
          / sum by (job) (rate(fraudgate_http_replies_total[2m])) > 0.05
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of HTTP requests get no decision.
          action: See the statuses in fraudgate_http_replies_total.

      - alert: FraudgateAnswersUnrecorded
        expr: fraudgate_unrecorded > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} answers wait on the disk of {{ $labels.instance }} for Kafka."

      - alert: FraudgateBufferFilling
        expr: fraudgate_buffer_used > 0.5
        labels: {severity: critical}
        annotations:
          summary: The buffer of {{ $labels.instance }} is over half full. Once full, it refuses payments.
          action: Bring Kafka back.

  - name: fraudgate-processes
    rules:
      - alert: FraudgateNotReady
        expr: fraudgate_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} at {{ $labels.instance }} is not ready; /readyz says why."

      - alert: FraudgateDegraded
        expr: fraudgate_warnings{role!="recalibrate"} > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.role }} at {{ $labels.instance }} works, but Redis, a model or the archive is in trouble."

      - alert: FraudgateRestarting
        expr: changes(process_start_time_seconds[15m]) > 3 and on (job, instance) fraudgate_ready
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting; the end of its log says why."

  - name: fraudgate-review
    rules:
      - alert: FraudgateVerdictsLate
        expr: fraudgate_review_cases{state=~"overdue|undelivered"} > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} cases are {{ $labels.state }}, so their payments wait for a verdict."
          action: fraudgate status

      - alert: FraudgateReviewsTimingOut
        expr: sum by (job) (increase(fraudgate_review_timeouts_total[1h])) > 10
        labels: {severity: warning}
        annotations:
          summary: Over 10 cases timed out in an hour. More go to review than reviewers answer.
          action: fraudgate reviews list

  - name: fraudgate-feedback
    rules:
      - alert: FraudgateNoCollector
        expr: absent(fraudgate_ready{role="collect"} == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No collector is ready. Decisions and labels wait in Kafka until its retention ends.

      - alert: FraudgateArchiveFailing
        expr: increase(fraudgate_archive_write_failures_total[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot write to the archive."

      - alert: FraudgateNoRecalibration
        # Three times the default [recalibrate] interval_seconds.
        expr: absent(time() - fraudgate_recalibrate_last_run_timestamp_seconds < 3 * 3600)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The worker is absent, or has not finished a run for three hours.

      - alert: FraudgateWorkerHolding
        expr: fraudgate_recalibrate_alert{kind!="surge"} == 1
        labels: {severity: warning}
        annotations:
          summary: The worker has raised the alert {{ $labels.kind }}.

      - alert: FraudgateSurge
        expr: fraudgate_recalibrate_alert{kind="surge"} == 1
        labels: {severity: warning}
        annotations:
          summary: Traffic or flags are far above the usual. It may be an attack.
          action: fraudgate status

      - alert: FraudgateProposalWaiting
        expr: fraudgate_recalibrate_needs_operator == 1
        labels: {severity: info}
        annotations:
          summary: A proposal waits for an operator to accept or reject it.
