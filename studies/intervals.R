# Interval-censored PBC by survreg (covariates alone) and by JMbayes2. Prints CSV: model, parameter, estimate, SD.
# usage: Rscript intervals.R VISITS SUBJECTS
suppressMessages(library(JMbayes2))
given <- commandArgs(TRUE)
visits <- transform(read.csv(given[1]), y = log(bili))
subjects <- read.csv(given[2])
subjects$lo[subjects$lo == 0] <- NA
row <- function(model, estimate, sd) write.table(
  data.frame(model, names(estimate), estimate, sd), sep = ",", row.names = FALSE, col.names = FALSE)

# From the accelerated failure time form to proportional hazards, by the delta method.
weibull <- survreg(Surv(lo, hi, type = "interval2") ~ trt + age, subjects)
hazards <- -coef(weibull) / weibull$scale
slopes <- rbind(cbind(-diag(3) / weibull$scale, -hazards), c(0, 0, 0, -1 / weibull$scale))
estimate <- setNames(c(hazards, 1 / weibull$scale), c("baseline.log_rate", "event.trt", "event.age", "baseline.shape"))
row("survreg", estimate, sqrt(diag(slopes %*% vcov(weibull) %*% t(slopes))))

set.seed(1)
markers <- lme(y ~ year, visits, ~ year | id, control = lmeControl(opt = "optim"))
fit <- jm(weibull, markers, time_var = "year", data_Surv = subjects, cores = 1, n_chains = 2, n_iter = 8000,
          n_burnin = 1000)
draws <- do.call(cbind, lapply(fit$mcmc[c("betas1", "sigmas", "gammas", "alphas")], as.matrix))
colnames(draws) <- c("bili.Intercept", "bili.year", "bili.sigma", "event.trt", "event.age", "event.value(bili)")
row("JMbayes2", colMeans(draws), apply(draws, 2, sd))
