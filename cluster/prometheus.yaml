global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # One target, since any ingress replica reports the whole cluster: a second would count everything twice.
  - job_name: grammargate
    authorization:
      credentials_file: operator.key # without it, the series that name tenants are left out
    static_configs:
      - targets: ["grammargate-serve-svc.grammargate:8000"]
