# The marker's part of the tumour model in nlme. usage: Rscript studies/tumour_nlme.R TUMOUR_FOLDER
library(nlme)
visits <- read.csv(file.path(commandArgs(TRUE)[1], "tumour_visits.csv"))
visits$t <- pmax(visits$year, 0)
curves <- list(
  raw = sld ~ exp(size) * (exp(-exp(ks) * t) + exp(exp(kg) * t) - 1),
  log = log(sld) ~ size + log(exp(-exp(ks) * t) + exp(exp(kg) * t) - 1)
)
effects <- list(one = pdDiag(size ~ 1), three = pdDiag(size + ks + kg ~ 1))
for (count in names(effects)) for (scale in names(curves)) try({
  # At the default pnlsTol, the alternating algorithm cycles with three effects.
  control <- nlmeControl(pnlsTol = if (count == "one") 0.001 else 0.1, maxIter = 20)
  fit <- nlme(curves[[scale]], visits, fixed = size + ks + kg ~ 1, random = effects[[count]], groups = ~id,
              start = c(3.7, -0.3, -1), control = control)
  cat(scale, "scale,", count, "\n")
  print(summary(fit)$tTable[, 1:2])
  print(VarCorr(fit))
})
packageVersion("nlme")
