description: Three pacings of the teachers' order against no curriculum, with other orders as controls.
reference: no curriculum
settings: {start_from: random, transfer: chaml, curriculum: {order: easiest-first, pacing: single-step}}
rows:
  no curriculum: {transfer: haml}
  single step: {}
  linear: {curriculum.pacing: linear}
  exponential: {curriculum.pacing: exponential}
  random order: {curriculum.order: random}
  hardest first: {curriculum.order: hardest-first}
  largest first: {curriculum.order: largest-first}
