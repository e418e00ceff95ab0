# One image for every node. It has never been built. From the top of the checkout:
#     docker build --file deploy/Dockerfile --tag REGISTRY/cityguard:0.2.0 .
# PyTorch's wheel brings the CUDA libraries, so a GPU host needs only NVIDIA's driver and runtime.
FROM python:3.11.13-slim-bookworm

# `ray up` needs SSH and rsync, and KubeRay's probes need wget. The tracker's OpenCV needs GL.
# torch.compile needs a compiler, as do the few CUDA kernels that PyTorch builds with Triton.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        g++ libgl1 libglib2.0-0 openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md LICENSE /src/
COPY cityguard_ray /src/cityguard_ray
RUN pip install --no-cache-dir --constraint /src/constraints.txt '/src[postgres,transformers]' \
    'boto3~=1.40' \
    && rm -rf /src

RUN useradd --create-home --uid 1000 ray
USER ray
WORKDIR /home/ray
# Without this file Ray asks three clouds' metadata services where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
# `ray up` reads HOME from the image, to put the token where Ray looks for it.
# node.env explains the others.
ENV HOME=/home/ray \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO=1 \
    HF_HUB_DISABLE_TELEMETRY=1 \
    RAY_gcs_rpc_server_reconnect_timeout_s=86400 \
    RAY_SERVE_KV_TIMEOUT_S=5 \
    RAY_health_check_period_ms=1000 \
    RAY_health_check_timeout_ms=4000 \
    RAY_SERVE_USE_GRPC_BY_DEFAULT=1 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=1073741824 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["cityguard", "--help"]
