# prometheus --config.file=deploy/monitoring/prometheus.yml, for a learner with --metrics-bind 127.0.0.1:9464
global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [rules.yml]

scrape_configs:
  - job_name: greenroom
    static_configs:
      - targets: ["127.0.0.1:9464"]
