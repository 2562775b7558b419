# Writes the tables beside it. Run from this folder, after `python resamples.py`: Rscript write.R
library(sandwich)
library(survey)
library(boot)
d <- read.csv("data.csv")
tight <- glm.control(epsilon = 1e-14, maxit = 200)
families <- list(
  logistic = quasibinomial(), probit = quasibinomial("probit"), log_binomial = quasibinomial("log"),
  modified_poisson = quasipoisson(), linear = gaussian()
)

weighted <- NULL
for (model in names(families)) for (weights in c("1", "w")) {
  d$used <- if (weights == "w") d$w else 1
  start <- if (model == "log_binomial") c(-1.5, 0, 0)
  fit <- glm(y ~ a + x, families[[model]], d, weights = used, control = tight, start = start)
  # Once more from the maximum, so that the working weights that R keeps are those at the maximum.
  for (again in 1:20) fit <- glm(y ~ a + x, families[[model]], d, weights = used, control = tight, start = coef(fit))
  errors <- sapply(c("HC0", "HC1", "HC2", "HC3"), function(kind) sqrt(diag(vcovHC(fit, kind))))
  design <- svydesign(~1, weights = ~used, data = d)
  survey <- svyglm(y ~ a + x, design, family = families[[model]], control = tight, start = coef(fit))
  weighted <- rbind(weighted, data.frame(model, weights, term = names(coef(fit)), estimate = coef(fit), errors, survey = SE(survey)))
}
write.csv(weighted, "weighted.csv", row.names = FALSE)

# boot's intervals from simkit's resamples, each of which is a row of frequencies.
statistic <- function(frequencies) {
  fit <- glm(y ~ a + x, binomial, d, weights = frequencies, control = tight)
  risk <- function(value) weighted.mean(predict(fit, transform(d, a = value), type = "response"), frequencies)
  c(coef(fit)[-1], log(risk(1) / risk(0)))
}
frequencies <- do.call(rbind, lapply(strsplit(readLines("resamples.txt"), ""), as.numeric))
b <- boot(d, function(d, f) statistic(f), R = nrow(frequencies), stype = "f")
b$t <- t(apply(frequencies, 1, statistic))
intervals <- NULL
for (k in 1:3) {
  found <- boot.ci(b, 0.9, c("norm", "perc", "bca"), index = k, L = empinf(b, index = k, type = "jack"))
  limits <- rbind(found$normal[2:3], found$percent[4:5], found$bca[4:5])
  intervals <- rbind(intervals, data.frame(
    quantity = c("a", "x", "risk_ratio")[k], interval = c("normal", "percentile", "bca"),
    se = sd(b$t[, k]), lower = limits[, 1], upper = limits[, 2]
  ))
}
write.csv(intervals, "bootstrap.csv", row.names = FALSE)

fit <- glm(cbind(ncases, ncontrols) ~ as.integer(agegp) + as.integer(alcgp), binomial, esoph, control = tight)
write.csv(with(esoph, data.frame(age = as.integer(agegp), alcohol = as.integer(alcgp), ncases, ncontrols)), "esoph.csv", row.names = FALSE)
values <- c(coef(fit), sqrt(diag(vcov(fit))), logLik(fit), deviance(fit), fit$null.deviance, AIC(fit), fitted(fit)[1:3])
write.csv(data.frame(value = values), "grouped.csv", row.names = FALSE)
