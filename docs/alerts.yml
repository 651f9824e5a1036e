# Example Prometheus alert rules. Tune the thresholds to your traffic.
groups:
  - name: x429
    rules:
      - alert: X429StoreFailing
        expr: sum by (instance) (rate(caddy_x429_store_errors_total[5m])) > 0
        for: 2m
        annotations:
          summary: Redis is out of reach, or the memory store is full of exhausted buckets.

      - alert: X429RefusingMuch
        expr: >
          sum by (limit) (rate(caddy_x429_decisions_total{outcome="refused"}[10m]))
          / sum by (limit) (rate(caddy_x429_decisions_total[10m])) > 0.25
        for: 15m
        annotations:
          summary: "{{ $labels.limit }} refuses over a quarter of its requests."

      - alert: X429LongWaits
        expr: histogram_quantile(0.9, sum by (limit, le) (rate(caddy_x429_wait_seconds_bucket[10m]))) > 30
        for: 15m
        annotations:
          summary: "One ticket in ten at {{ $labels.limit }} waits over 30 seconds."

      - alert: X429KeyMissing
        expr: sum by (limit) (rate(caddy_x429_key_fallbacks_total[10m])) > 1
        for: 10m
        annotations:
          summary: "{{ $labels.limit }} counts by address, because its key is empty."

      - alert: X429PaymentsUnavailable
        expr: sum by (rail) (rate(caddy_x429_payments_total{outcome="unavailable"}[5m])) > 0
        for: 5m
        annotations:
          summary: "Payments on {{ $labels.rail }} cannot be checked or settled."
