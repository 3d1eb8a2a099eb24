credit: >
  Gowalla check-ins by Cho et al. (2011), in the split of He et al. (LightGCN, 2020).
terms: For research only. Cite the papers above.
layout: kgcl
sources:
  - url: https://raw.githubusercontent.com/jeongwhanchoi/BSPM/c5cdcfa1d6651848f09f022d96a690082f9d61d9/data/gowalla/train.txt
    digest: git-blob:a27782bd7a1d4d0744148dc0460ea94da74763f2
  - url: https://raw.githubusercontent.com/jeongwhanchoi/BSPM/c5cdcfa1d6651848f09f022d96a690082f9d61d9/data/gowalla/test.txt
    digest: git-blob:9ed5af4b5d21511f33740b4e22e3852f45671800
expected: {users: 29858, items: 40981, interactions: 1027370}
