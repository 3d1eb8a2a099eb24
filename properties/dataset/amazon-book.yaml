credit: >
  Amazon reviews by He and McAuley (2016), filtered and split by Wang et al. (KGAT, 2019).
  The graph comes from Freebase, as prepared by Yang et al. (KGCL, 2022).
terms: For research only. Cite the papers above, and do not publish copies.
layout: kgcl
sources:
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/amazon-book/train.txt
    digest: git-blob:67e43f6184ca412ebd00e17ee1ffc9d74f075e01
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/amazon-book/test.txt
    digest: git-blob:aff9d84a16b21ad3c90b99f929700acda8ff1f3d
  - url: https://raw.githubusercontent.com/yuh-yang/KGCL-SIGIR22/89c8d062e1fd100132bee7745131fc67b808467d/data/amazon-book/kg.txt
    digest: git-blob:a4907770dc94f553902e22daded447a570865e37
# The paper's 686,516 triples include two duplicates.
expected: {users: 70679, items: 24915, interactions: 846434, triples: 686514}
