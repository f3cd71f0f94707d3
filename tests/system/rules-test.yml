# For "promtool test rules". After two hours, one span in twenty of "rx" takes four times as long.
rule_files: [pmud.rules.yml]
tests:
  - interval: 1m
    input_series:
      - { series: 'pmud_region_span_bucket{label="fwd",region="rx",event="cycles",le="767"}', values: 0x150 }
      - series: 'pmud_region_span_bucket{label="fwd",region="rx",event="cycles",le="1023"}'
        values: 0+1000x120 120950+950x29
      - series: 'pmud_region_span_bucket{label="fwd",region="rx",event="cycles",le="3071"}'
        values: 0+1000x120 120950+950x29
      - { series: 'pmud_region_span_bucket{label="fwd",region="rx",event="cycles",le="4095"}', values: 0+1000x150 }
      - { series: 'pmud_region_span_bucket{label="fwd",region="rx",event="cycles",le="+Inf"}', values: 0+1000x150 }
      - { series: 'pmud_region_span_count{label="fwd",region="rx",event="cycles"}', values: 0+1000x150 }
      - { series: 'pmud_region_dropped_total{label="fwd",region="rx",event="cycles"}', values: 0x120 50+50x29 }
      - { series: pmud_up, values: 1x120 0x29 }
      - { series: pmud_regions_lost_total, values: 0x130 9x19 }
      - { series: pmud_processes_refused_total, values: 0x130 4x19 }
    alert_rule_test:
      - { eval_time: 115m, alertname: PmudSpansLost, exp_alerts: [] }
      - eval_time: 140m
        alertname: PmudSpansLost
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: spans are missing from the histograms; journalctl -u pmud-export names the program and the remedy
      - { eval_time: 115m, alertname: PmudRegionsLost, exp_alerts: [] }
      - eval_time: 140m
        alertname: PmudRegionsLost
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: the histograms may lack spans; see journalctl -u pmud-export }
      - { eval_time: 115m, alertname: PmudRegionP99Doubled, exp_alerts: [] }
      - { eval_time: 115m, alertname: PmudRegionSpansDropped, exp_alerts: [] }
      - { eval_time: 115m, alertname: PmudDown, exp_alerts: [] }
      - eval_time: 140m
        alertname: PmudRegionP99Doubled
        exp_alerts:
          - exp_labels: { severity: warning, label: fwd, region: rx, event: cycles }
            exp_annotations: { summary: p99 of cycles in fwd/rx has doubled }
      - eval_time: 140m
        alertname: PmudRegionSpansDropped
        exp_alerts:
          - exp_labels: { severity: warning, label: fwd, region: rx, event: cycles }
            exp_annotations: { summary: fwd/rx drops spans; see pmuctl counters }
      - eval_time: 140m
        alertname: PmudDown
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations: { summary: pmud does not answer its exporter; see systemctl status pmud }
