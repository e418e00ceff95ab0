# CityGuard on MARS, SYSU-MM01 and the first of RegDB's ten splits. Needs four GPUs.
paths: {mars: , sysu: , regdb: , out: runs/paper-video-infrared}
steps:
  - train {mars} --out {out}/mars --recipe paper-video --workers 4 --set device=gpu
  - gpu: evaluate {mars} --model {out}/mars
  - train {sysu} --out {out}/sysu --recipe paper-infrared --workers 4 --set device=gpu
  - gpu: evaluate {sysu} --model {out}/sysu
  - train {regdb} --out {out}/regdb --recipe paper-infrared --workers 4 --set device=gpu
  - gpu: evaluate {regdb} --model {out}/regdb
