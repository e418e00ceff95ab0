# Search the settings of spaces/example.yaml, which is sent along, and draw the result.
paths:
  data: cityguard-demo/city
  out: runs/sweep
steps:
  - sweep {data} --out {out} --recipe cpu --space spaces/example.yaml
  - report {out} --out {out}/report.html --overwrite
