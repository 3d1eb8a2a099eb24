# The paper's Fig. 5, and controls for what the graph and the attention add.
seeds: 3
studies:
  geometry and contrast:
    figure: bars
    vary:
      model: [HCMKR-C, HCMKR-D, HCMKR-P]
      geometry: [lorentz, euclidean]
      contrast_weight: [default, 0]
  knowledge:
    figure: bars
    vary:
      knowledge: [real, shuffled, none]
  uniform attention:
    figure: bars
    vary:
      c2: [default, 1000]  # Eq. 11 becomes flat, so no distance matters
