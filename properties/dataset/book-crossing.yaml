credit: >
  Book-Crossing by Ziegler et al. (2005), as prepared by Hu et al. (CIKGRec, 2025).
terms: For research only. Cite the papers above.
layout: kgat
# The graph covers few of the books, so the words of their titles are added.
title_words: true
sources:
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/train.txt
    digest: git-blob:7ca3d52ef9c17b32cfb995fc9ddb374208cd637c
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/test.txt
    digest: git-blob:47a66662f086f46e5a5bb9166206d988142e9e0b
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/kg_final.txt
    digest: git-blob:d73b9e22b5cb53f5d7a1c91881ef9b53b82ecc63
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/item_list.txt
    digest: git-blob:e9e57f356b781e4110a193d7e9e6ae8074dc40ea
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/entity_list.txt
    digest: git-blob:3e5ee01e17b3768caba4202afc026bbccb40b70a
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/book-crossing/relation_list.txt
    digest: git-blob:5ab7608dd35947b66d2605d4f8d7ddf1c15c271b
expected: {users: 6616, items: 8853, interactions: 110662}
