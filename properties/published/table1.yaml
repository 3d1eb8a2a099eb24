# Published values: Table 1 of Sun and Ma, ECML-PKDD 2024. None was measured by this project.
columns: [users, items, interactions, entities, relations, triples]
datasets:
  yelp2018: {statistics: [45919, 45538, 1183610, 47472, 42, 869603]}
  amazon-book: {statistics: [70679, 24915, 846434, 29714, 39, 686516]}
  ml-20m: {statistics: [138159, 16953, 13501622, 85615, 32, 499474]}
