# Train a model, on GPUs if the cluster has any. `--set workers=4` makes it data-parallel.
paths:
  data: cityguard-demo/city
  out: runs/train
steps:
  - train {data} --out {out} --recipe cpu
