description: What each part of CHAML adds to MAML (the paper's Figure 3 a and b), with pooled training as a control.
reference: maml
settings: {start_from: random}
rows:
  pooled: {transfer: pooled}
  maml: {transfer: maml}
  hard-city: {transfer: hard-city}
  hard-user: {transfer: hard-user}
  haml: {transfer: haml}
  caml: {transfer: caml}
  chaml: {transfer: chaml}
