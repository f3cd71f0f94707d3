# Prometheus rules for "pmuctl export". Add this file to rule_files.
groups:
  - name: pmud
    rules:
      - record: region:pmud_region_span:p99_5m
        expr: histogram_quantile(0.99, rate(pmud_region_span_bucket[5m]))

      # A region is held against its own past, so this needs no budget. Neighbouring bounds differ by a
      # half at most, which makes a doubling real. Below 1,000 spans a p99 is noise.
      - alert: PmudRegionP99Doubled
        expr: |
          region:pmud_region_span:p99_5m
            > 2 * histogram_quantile(0.99, rate(pmud_region_span_bucket[1h] offset 30m))
          and increase(pmud_region_span_count[5m]) >= 1000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "p99 of {{ $labels.event }} in {{ $labels.label }}/{{ $labels.region }} has doubled"

      - alert: PmudRegionSpansDropped
        expr: rate(pmud_region_dropped_total[5m]) > 0.01 * rate(pmud_region_span_count[5m])
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.label }}/{{ $labels.region }} drops spans; see pmuctl counters"

      - alert: PmudRegionsLost
        expr: increase(pmud_regions_lost_total[15m]) > 0 or increase(pmud_connections_lost_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "the histograms may lack spans; see journalctl -u pmud-export"

      - alert: PmudSpansLost
        expr: |
          increase(pmud_spans_unplaced_total[15m]) > 0
          or increase(pmud_spans_left_out_total[15m]) > 0
          or increase(pmud_spans_stalled_total[15m]) > 0
          or increase(pmud_spans_reset_total[15m]) > 0
          or increase(pmud_regions_unread_total[15m]) > 0
          or increase(pmud_processes_refused_total[15m]) > 0
          or increase(pmud_named_events_missed_total[15m]) > 0
          or increase(pmud_spans_untimed_total[15m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "spans are missing from the histograms; journalctl -u pmud-export names the program and the remedy"

      - alert: PmudDown
        expr: pmud_up == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "pmud does not answer its exporter; see systemctl status pmud"
