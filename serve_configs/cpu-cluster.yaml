# The service on several CPU nodes:
#     serve deploy serve_configs/cpu-cluster.yaml
# The gallery's store must be PostgreSQL, and every node needs its secret.
proxy_location: EveryNode
http_options:
  host: 127.0.0.1  # For a TLS proxy on each node. A balancer elsewhere needs 0.0.0.0.
  port: 8000
  request_timeout_s: 240  # The replicas' own deadlines are shorter.
logging_config:
  enable_access_log: false  # URLs can hold track names.
applications:
  - name: cityguard
    import_path: cityguard_ray.serving.deployments:build
    args:
      gallery: s3://CHANGE-ME/gallery  # Or a folder on a file system that all nodes share.
      min_replicas: 2
      max_replicas: 16
      max_replicas_per_node: 1  # Keep it below min_replicas, so that no node holds them all.
      encoder_cpus: 2
      shard_replicas: 2  # Each on another node, so that losing one loses no answer.
      shard_cpus: 1
