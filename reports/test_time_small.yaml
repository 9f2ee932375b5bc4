# A built-in model can neither judge nor revise an answer, so these two claims need a pretrained one.
title: Search at test time on SmolLM2-135M-Instruct
margin: 0.03
seeds: [0, 1, 2]
settle: claim
settings:
  preset: small
  eval_problems: 128
  eval_samples: 1
methods:
  - {method: think_twice, most_seeds: 10}
  - {method: verifier_free, settings: {samples: 4}}
  - {method: verifier_free, name: verifier_free_control, settings: {samples: 4, strategy: self_judged}}
