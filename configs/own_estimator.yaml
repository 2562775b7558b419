# One small estimator, written three ways in own_estimator.py and own_estimator.R. All give the same numbers.
# Copy the three files, keep the way that suits you, and put your own estimator in it.
# `with_r` is off because R is optional: add --set with_r=1 if you have it.
name: own_estimator
aim: Does shrinking a log odds ratio by z^2 / (1 + z^2) lower its error in small samples?
seed: 20270108
replicates: 2000

factors:
  n: [60, 200]
  with_r: 0

data:
  n: n
  variables:
    x: bernoulli(0.5)
    z: normal(0, 1)
    y: {coefficients: {Intercept: -0.5, x: log(2), z: 0.8}}

formula: y ~ x + z

methods:
  ml: logistic
  plain: {model: own_estimator.py:shrunken, scale: log_odds}
  batched: {model: own_estimator.py:shrunken_batched, scale: log_odds}
  in_r: {model: own_estimator.R:shrunken, scale: log_odds, where: with_r}

# Shrinkage lowers the spread, at the price of a bias towards 0. Compare the RMSEs.
estimands:
  effect: {term: x}
