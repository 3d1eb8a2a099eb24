credit: >
  Last.fm plays from HetRec 2011. The graph comes from Microsoft Satori, as prepared by Wang et al. (KGCN, 2019).
terms: For research only. Cite the papers above.
layout: kgcn
sources:
  - url: https://raw.githubusercontent.com/hwwang55/KGCN/2363ca2ddc66a79860629b2e0ec6ad23c57697c8/data/music/user_artists.dat
    digest: git-blob:14d6b2b2bd6c31ce5f8a3c1f83ebe6c55c79183b
  - url: https://raw.githubusercontent.com/hwwang55/KGCN/2363ca2ddc66a79860629b2e0ec6ad23c57697c8/data/music/kg.txt
    mirrors: [https://raw.githubusercontent.com/hwwang55/KGCN/66d38e0461bcb4a89d983b72f6b1e3b13d00ff78/data/music/kg.txt]
    digest: git-blob:83d7c30a288b8c53a0a2a6417de7bdc970c33baf
  - url: https://raw.githubusercontent.com/hwwang55/KGCN/2363ca2ddc66a79860629b2e0ec6ad23c57697c8/data/music/item_index2entity_id.txt
    mirrors: [https://raw.githubusercontent.com/hwwang55/KGCN/66d38e0461bcb4a89d983b72f6b1e3b13d00ff78/data/music/item_index2entity_id.txt]
    digest: git-blob:da69dfe03c27edb05737a1f983f79fae200fd1fc
expected: {users: 1872, items: 3846, interactions: 21173, triples: 15518}
