credit: >
  The 2018 Yelp challenge data, filtered and split by Wang et al. (KGAT, 2019),
  with the graph prepared by Yang et al. (KGCL, 2022).
terms: For research only, under Yelp's data set terms. Cite the papers above, and do not publish copies.
layout: kgcl
sources:
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/yelp2018/train.txt
    digest: git-blob:c834b6e61cbb6a716b039367f3ddd711ca3a2483
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/yelp2018/test.txt
    digest: git-blob:22e736c34a9c2153c35f4cd15ca2269a22eff650
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/yelp2018/kg.txt
    digest: git-blob:e55188aabbe321ba4525288518b9c2d70af384cd
expected: {users: 45919, items: 45538, interactions: 1183610, triples: 869603}
