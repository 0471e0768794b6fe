# Finds every replica of each service by its name.
global: { scrape_interval: 5s }

scrape_configs:
  - job_name: dunlin
    dns_sd_configs:
      - names: [controller, controller-2, agent, log-collector, labeller, trainer]
        type: A
        port: 9464
        refresh_interval: 10s
    relabel_configs:
      - { source_labels: [__meta_dns_name], target_label: service }
