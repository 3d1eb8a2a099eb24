credit: >
  MovieLens 1M by GroupLens (Harper and Konstan, 2015), with a graph from Microsoft Satori through
  Wang et al. (2019), in the split of the rec_torch repository.
terms: For research only, with no commercial use. Cite the papers above, and do not publish copies.
layout: kgcl
sources:
  - url: https://raw.githubusercontent.com/Knkiss/rec_torch/4af951bc019270e05bf2afa6d7d7d86b1fa86aae/data/movielens1m_kg/train.txt
    digest: git-blob:7bce4cfa0dc3562f75fa431df3430bef628438ec
  - url: https://raw.githubusercontent.com/Knkiss/rec_torch/25325d072d3b5050441027c186f38aeae8ec7e1c/data/movielens1m_kg/test.txt
    digest: git-blob:1e75616b594d55cf6bbcb6f4321a3bb86d5f0c01
  - url: https://raw.githubusercontent.com/Knkiss/rec_torch/25325d072d3b5050441027c186f38aeae8ec7e1c/data/movielens1m_kg/kg.txt
    digest: git-blob:434aa65adabfc77ffeea0a602c9859a7eff5b2d3
expected: {users: 6036, items: 2254, interactions: 376886, triples: 20195}
