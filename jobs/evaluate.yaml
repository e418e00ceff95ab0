# Score a model, and write its report. Write `gpu:` before a step to run it on a GPU.
paths:
  data: cityguard-demo/city
  model: runs/train
  out: runs/evaluate
steps:
  - evaluate {data} --model {model} --out {out}/scores.json --overwrite
  - report {model} --data {data} --out {out}/report.html --overwrite
