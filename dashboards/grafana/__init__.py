"""The catalogue as Grafana's dashboards. Only this package needs the extra `grafana`."""
