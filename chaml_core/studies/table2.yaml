description: The paper's Table 2, with distance and the sampling shown apart, and the default recipe beside it.
reference: din chaml
settings: {recipe: paper, start_from: random}
rows:
  neumf none: {recommender: neumf, transfer: none}
  hgn none: {recommender: hgn, transfer: none}
  atst-lstm none: {recommender: atst-lstm, transfer: none}
  plspl none: {recommender: plspl, transfer: none}
  imtl none: {recommender: imtl, transfer: none}
  din none: {recommender: din, transfer: none}
  context-gru none: {recommender: context-gru, transfer: none}
  neumf finetune: {recommender: neumf, transfer: finetune}
  hgn finetune: {recommender: hgn, transfer: finetune}
  atst-lstm finetune: {recommender: atst-lstm, transfer: finetune}
  plspl finetune: {recommender: plspl, transfer: finetune}
  imtl finetune: {recommender: imtl, transfer: finetune}
  din finetune: {recommender: din, transfer: finetune}
  context-gru finetune: {recommender: context-gru, transfer: finetune}
  din pooled: {recommender: din, transfer: pooled}
  din s2meta: {recommender: din, transfer: s2meta}
  din maml, no distance: {recommender: din, transfer: maml, din.distance: false}  # the paper's MAML
  din maml: {recommender: din, transfer: maml}  # the paper's MAMLDist
  din haml: {recommender: din, transfer: haml}
  din chaml: {recommender: din, transfer: chaml}
  default recipe: {recipe: default, recommender: relational, transfer: chaml}
