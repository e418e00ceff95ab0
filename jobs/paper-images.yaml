# CityGuard on Market-1501 and MSMT17, clean and under attack, with the Market-1501 model also on
# occluded and partial people. Needs four GPUs.
paths: {market: , msmt17: , occluded: , partial: , ilids: , out: runs/paper-images}
steps:
  - train {market} --out {out}/market --recipe paper --workers 4 --set device=gpu
  - gpu: evaluate {market} --model {out}/market --under fgsm --under pgd
  - gpu: evaluate {occluded} --model {out}/market
  - gpu: evaluate {partial} --model {out}/market
  - gpu: evaluate {ilids} --model {out}/market
  - train {msmt17} --out {out}/msmt17 --recipe paper --workers 4 --set device=gpu
  - gpu: evaluate {msmt17} --model {out}/msmt17 --under fgsm --under pgd
