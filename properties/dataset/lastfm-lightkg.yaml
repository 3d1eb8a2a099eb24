credit: >
  Last.fm plays from HetRec 2011 with a graph from Microsoft Satori, in the split of LightKG (KDD 2025).
terms: For research only. Cite the papers above.
layout: atomic
sources:
  - url: https://raw.githubusercontent.com/1371149/LightKG/4776f9aadfb3dfd3296665e4d6c9135baa02b6a2/dataset/lastfm/lastfm.train.inter
    digest: git-blob:04e295d1edffec65ae81a529ceb9ecfd022df893
  - url: https://raw.githubusercontent.com/1371149/LightKG/4776f9aadfb3dfd3296665e4d6c9135baa02b6a2/dataset/lastfm/lastfm.valid.inter
    digest: git-blob:6b6e9b684c8cc7c9b09835ab764602dbfd2fc972
  - url: https://raw.githubusercontent.com/1371149/LightKG/4776f9aadfb3dfd3296665e4d6c9135baa02b6a2/dataset/lastfm/lastfm.test.inter
    digest: git-blob:d1365239b11814df22e531339b7d801c64e2124d
  - url: https://raw.githubusercontent.com/1371149/LightKG/4776f9aadfb3dfd3296665e4d6c9135baa02b6a2/dataset/lastfm/lastfm.kg
    digest: git-blob:cb7b6e9a26bfdf4f89829dc39cfb32530cbe1d19
  - url: https://raw.githubusercontent.com/1371149/LightKG/4776f9aadfb3dfd3296665e4d6c9135baa02b6a2/dataset/lastfm/lastfm.link
    digest: git-blob:c7dce5b6f925280b7c466098191a6866030cc6a0
expected: {users: 1872, items: 3846, interactions: 21173, triples: 15518}
