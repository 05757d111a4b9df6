description: The city batch and the number of local steps, one at a time (the paper's Figure 3 c and d).
reference: 4 cities, 1 local step
settings: {start_from: random, transfer: chaml, meta.city_batch: 4, adapt.steps: 1}
rows:
  4 cities, 1 local step: {}
  1 city: {meta.city_batch: 1}
  2 cities: {meta.city_batch: 2}
  8 cities: {meta.city_batch: 8}
  0 local steps: {adapt.steps: 0}
  2 local steps: {adapt.steps: 2}
  5 local steps: {adapt.steps: 5}
