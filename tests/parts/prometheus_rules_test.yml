# For `promtool test rules`. All is well for 30 minutes, and then nothing is.
rule_files: [../../alerts/prometheus.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="skillwatch"}', values: 1x30 0x30}
      - {series: skillwatch_nats_up, values: 1x30 0x30}
      - {series: skillwatch_database_up, values: 1x30 0x30}
      - {series: skillwatch_alerts_undelivered, values: 0x30 2x30}
      - {series: 'skillwatch_schedule_lag_seconds_bucket{le="5"}', values: 0+60x30 1800x30}
      - {series: 'skillwatch_schedule_lag_seconds_bucket{le="30"}', values: 0+60x61}
      - {series: 'skillwatch_schedule_lag_seconds_bucket{le="+Inf"}', values: 0+60x61}
      - {series: 'skillwatch_skill_status{skill="a", status="faulty"}', values: 0x30 1x30}
      - {series: 'skillwatch_skill_status{skill="b", status="degraded"}', values: 0x30 1x30}
    promql_expr_test:
      - {expr: count(ALERTS), eval_time: 29m, exp_samples: []}
      - {expr: 'count(ALERTS{alertstate="firing"})', eval_time: 55m, exp_samples: [{value: 7}]}
  - interval: 1m
    promql_expr_test:
      - {expr: 'count(ALERTS{alertname="SkillwatchDown", alertstate="firing"})', eval_time: 3m, exp_samples: [{value: 1}]}
