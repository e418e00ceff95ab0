# Differentially private per identity: a frozen public backbone, and one small matrix after it.
model:
  backbone: {name: resnet18, drop_stages: 3}
  height: 128
  width: 64
  stripes: 8
  pooling: mean+max
  neck: channel-mix
private: {epsilon: 8}
