# An ablation of each component of HCMKRPlus. The blend is disabled, because it would mask their effects.
seeds: 1
options: {model: HCMKRPlus, blend: false}
studies:
  geometry: {figure: bars, vary: {geometry: [lorentz, euclidean]}}
  graph: {figure: bars, vary: {knowledge: [none]}}
  contrast: {figure: bars, vary: {contrast_weight: [0]}}
  batch masking: {figure: bars, vary: {hide_batch: [false]}}
  attention: {figure: bars, vary: {rarity: [0], knowledge_weight: [1]}}
  averaging: {figure: bars, vary: {averaged_epochs: [0]}}
  size: {figure: bars, vary: {embedding_size: [64], n_layers: [3]}}
