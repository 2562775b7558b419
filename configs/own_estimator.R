# The estimator of own_estimator.py, in R. It takes one replicate, and returns a row for each term.
shrunken <- function(data, formula) {
  fit <- coef(summary(glm(formula, binomial, data, epsilon = 1e-12)))["x", ]
  z <- fit[["z value"]]
  data.frame(term = "x", estimate = fit[["Estimate"]] * z^2 / (1 + z^2))
}
