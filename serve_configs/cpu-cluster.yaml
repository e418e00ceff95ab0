# The service on several CPU nodes:
#     serve deploy serve_configs/cpu-cluster.yaml
# The gallery's store must be PostgreSQL, and its folder on a file system that all nodes share.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1  # Reached through a TLS proxy on each node; see docs/operations.md.
  port: 8000
logging_config:
  enable_access_log: false  # URLs can hold track names.
applications:
  - name: cityguard
    import_path: cityguard_ray.serving.deployments:build
    args:
      gallery: /srv/cityguard/gallery
      min_replicas: 2
      max_replicas: 16
      encoder_cpus: 2
      shard_replicas: 2  # Each on another node, so that losing one loses no answer.
      shard_cpus: 1
