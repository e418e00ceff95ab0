# The service on one machine, on a Ray cluster that you started yourself:
#     serve deploy serve_configs/laptop.yaml
# `cityguard serve GALLERY` deploys the same application, and needs no file and no cluster.
proxy_location: HeadOnly
http_options:
  host: 127.0.0.1  # Ray's own default is every interface.
  port: 8000
  request_timeout_s: 240  # The replicas' own deadlines are shorter.
logging_config:
  enable_access_log: false  # URLs can hold track names.
applications:
  - name: cityguard
    import_path: cityguard_ray.serving.deployments:build
    args:
      gallery: /srv/cityguard/gallery  # An absolute path.
      min_replicas: 1
      max_replicas: 2
      encoder_cpus: 0.5
