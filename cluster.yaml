# A CPU head on AWS, with GPU and CPU workers that start on demand: `ray up cluster.yaml`.
# Checked against Ray's schema, and never launched. Replace each CHANGE-ME; see docs/clusters.md.
cluster_name: cityguard
auth_mode: token
max_workers: 8
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  use_internal_ips: true # Run `ray up` from inside the VPC, or over a VPN.
  cache_stopped_nodes: false # A stopped node's disk could keep copies of pictures.

auth:
  ssh_user: ubuntu

docker:
  image: CHANGE-ME/cityguard:0.2.0 # From deploy/Dockerfile, which pins every main dependency.
  container_name: cityguard
  run_options: ["--ulimit nofile=65536:65536", "--env NVIDIA_VISIBLE_DEVICES=all"]

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0} # Keeps workers off the head.
    node_config:
      InstanceType: m6i.2xlarge
      <<: &private
        ImageId: ami-CHANGE-ME # A current Ubuntu with Docker. Ray's default is Ubuntu 18.04.
        # Ray's own security group would open SSH to the internet. This one must admit only its
        # own members, and SSH and port 8000 from your network.
        # The subnet must assign no public addresses.
        SecurityGroupIds: [sg-CHANGE-ME]
        SubnetIds: [subnet-CHANGE-ME]
        MetadataOptions: {HttpTokens: required}
        BlockDeviceMappings:
          - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3, Encrypted: true}}
      IamInstanceProfile: {Name: CHANGE-ME-head} # Starts and stops workers, and uses the bucket.
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      <<: *private
      InstanceType: g6.2xlarge
      ImageId: ami-CHANGE-ME # With Docker, and an NVIDIA driver for CUDA 13.
      IamInstanceProfile: {Name: CHANGE-ME-worker} # Uses the bucket.
  cpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16}
    node_config:
      <<: *private
      InstanceType: m7i.4xlarge
      IamInstanceProfile: {Name: CHANGE-ME-worker}

# Your copy of deploy/node.env. It holds the gallery's secret, and what a new head needs. A cluster
# that only runs jobs may leave out all but the token. `serve_configs/` deploys the service.
file_mounts: {~/node.env: ./node.env}

# Ray's defaults would install a nightly build, and open the dashboard on every interface.
setup_commands: []
head_setup_commands: []
head_start_ray_commands:
  - ray stop
  - >-
    set -a && . ~/node.env &&
    ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
    --redis-password="$REDIS_PASSWORD" --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - set -a && . ~/node.env && ray start --address=${HEAD:-$RAY_HEAD_IP}:6379 --disable-usage-stats
