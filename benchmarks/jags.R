# The perfusion model in JAGS, which stands in for the paper's OpenBUGS. Prints the smallest bulk ESS and CPU seconds.
# usage: Rscript jags.R VISITS.csv SUBJECTS.csv
suppressMessages({library(rjags); library(posterior)})
files <- commandArgs(TRUE)
visits <- read.csv(files[1]); subjects <- read.csv(files[2])
program <- "model {
  for (j in 1:N) {
    rr[j] ~ dnorm(exp(phi[who[j], 1]) + exp(phi[who[j], 2] - exp(phi[who[j], 3]) * hour[j]), tau)
  }
  for (i in 1:n) {
    phi[i, 1:3] ~ dmnorm(beta, precision)
    censored[i] ~ dinterval(time[i], limit[i])
    time[i] ~ dweib(shape, exp(level + inprod(gamma, phi[i, ] - centre)))
  }
  for (k in 1:3) { beta[k] ~ dnorm(0, 0.01); gamma[k] ~ dnorm(0, 0.01) }
  level ~ dnorm(0, 0.01); shape ~ dlnorm(0, 1); tau ~ dgamma(0.001, 0.001)
  precision ~ dwish(identity, 3)
  D <- inverse(precision)
}"
failed <- subjects$failure == 1
data <- list(N = nrow(visits), n = nrow(subjects), who = match(visits$id, subjects$id), rr = visits$rr,
             hour = visits$hour, censored = 1 - failed, time = ifelse(failed, subjects$years, NA),
             limit = subjects$years + failed, identity = diag(3), centre = c(0, 1, 0))
start <- function(chain) list(
  phi = matrix(c(0, 1, 0), nrow(subjects), 3, byrow = TRUE), beta = c(0, 1, 0), tau = 1, shape = 1,
  time = ifelse(failed, NA, subjects$years + 0.1), .RNG.name = "base::Mersenne-Twister", .RNG.seed = chain)
seconds <- system.time({
  model <- jags.model(textConnection(program), data, lapply(1:2, start), n.chains = 2, n.adapt = 1000, quiet = TRUE)
  update(model, 1000, progress.bar = "none")
  draws <- coda.samples(model, c("beta", "gamma", "level", "shape", "tau", "D"), 10000, progress.bar = "none")
})
cat(min(summarise_draws(as_draws_array(draws), "ess_bulk")$ess_bulk), sum(seconds[1:2]), "\n")
