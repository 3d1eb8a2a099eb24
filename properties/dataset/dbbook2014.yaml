credit: >
  The ESWC 2014 challenge's book ratings with a graph from DBpedia, as prepared by Hu et al. (CIKGRec, 2025).
terms: For research only. Cite the papers above.
layout: kgat
sources:
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/train.txt
    digest: git-blob:1ecbcaefe94b221d59fc262fb9ab25236cf0d7ee
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/test.txt
    digest: git-blob:5baeeee6296d07842166cc21560a8499eefc2b33
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/kg_final.txt
    digest: git-blob:cf7006ce8903aa73710c7c5435b52618af917291
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/item_list.txt
    digest: git-blob:432d10d6749023e431aa4f58eac0f6b6e281abce
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/entity_list.txt
    digest: git-blob:940f8a197295523e149ee1f2a72df7fa35424f10
  - url: https://raw.githubusercontent.com/laowangzi/CIKGRec/4cd310f605e8857883a508170e6753dcb05c4e98/data/dbbook2014/relation_list.txt
    digest: git-blob:e20351cffb619553783456f3dcf859f50ef7e4ae
expected: {users: 5576, items: 2680, interactions: 65961, triples: 134223}
