global:
  scrape_interval: 15s

scrape_configs:
  - job_name: truepath
    authorization:
      credentials_file: token
    # List every Truepath process, whatever its role.
    static_configs:
      - targets: ["truepath:4318"]
