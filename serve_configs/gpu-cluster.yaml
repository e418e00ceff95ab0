# The service on GPU nodes. This file is validated by a test, and has not been run on a GPU.
#     serve deploy serve_configs/gpu-cluster.yaml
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
      encoder_cpus: 2  # Pictures are decoded on the CPU.
      encoder_gpus: 0.25
      shard_replicas: 2
      shard_cpus: 1
      shard_gpus: 0.25  # Ray does not limit its memory: four bytes a value, and FAISS's scratch.
