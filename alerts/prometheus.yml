# Prometheus rules for a scrape job called skillwatch. The first group covers what skillwatch cannot mail about itself.
groups:
  - name: skillwatch-daemon
    rules:
      - alert: SkillwatchDown
        expr: up{job="skillwatch"} == 0 or absent(up{job="skillwatch"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: skillwatch is down, so routers see every skill as unknown.
      - alert: SkillwatchNotPublishing
        expr: skillwatch_nats_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Status from {{ $labels.instance }} is not reaching NATS.
      - alert: SkillwatchAlertsStuck
        expr: skillwatch_alerts_undelivered > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Alerts from {{ $labels.instance }} are not getting out. `skillwatch status` says why.
      - alert: SkillwatchCannotStore
        expr: skillwatch_database_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} cannot write its database, and is losing history.'
      - alert: SkillwatchBehindSchedule
        expr: histogram_quantile(0.9, rate(skillwatch_schedule_lag_seconds_bucket[10m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Probes on {{ $labels.instance }} start late. Raise `concurrency`, or lengthen intervals.

  # Leave this group out if skillwatch mails you about skills.
  - name: skillwatch-skills
    rules:
      - alert: SkillFaulty
        expr: skillwatch_skill_status{status="faulty"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.skill }} is faulty.'
      - alert: SkillDegraded
        expr: skillwatch_skill_status{status="degraded"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.skill }} is degraded.'
