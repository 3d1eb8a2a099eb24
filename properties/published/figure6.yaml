# The best option values in Fig. 6 of Sun and Ma, ECML-PKDD 2024, as their Section 4.4 states them.
# The paper prints no other number of Figs. 1 and 3 to 6.
columns: [contrast_layers, contrast_weight]
datasets:
  yelp2018:
    best HCMKR-C: [[1, 3], 0.5]
    best HCMKR-D: [~, 0.5]
    best HCMKR-P: [~, 0.2]
