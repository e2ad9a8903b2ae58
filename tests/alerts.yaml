# For `promtool test rules`.
rule_files: [../deploy/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'flotilla_build_info{job="ours", instance="a"}', values: 1x20}
      - {series: 'leader_election_master_status{job="ours", instance="a", name="lease"}', values: 0x20}
      - {series: 'leader_election_master_status{job="theirs", instance="b", name="other"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{labels: '{alertname="FlotillaNoLeader", job="ours"}', value: 1}]
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples: [{labels: '{alertname="FlotillaDown", job="ours"}', value: 1}]
