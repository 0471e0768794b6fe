apiVersion: 1
providers:
  - { name: Dunlin, type: file, options: { path: /etc/grafana/provisioning/dashboards } }
