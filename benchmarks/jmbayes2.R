# JMbayes2 at its defaults on one core, with its lme and coxph fits counted.
# usage: Rscript jmbayes2.R CASE BASELINE DATA_FOLDER SEED
# Prints the smallest bulk ESS and CPU seconds; for the case "predict", the number of predictions and CPU seconds.
# The baseline's own coefficients, which mix worst, are left out of the ESS.
suppressMessages(library(JMbayes2))
given <- commandArgs(TRUE)
case <- strsplit(given[1], " ")[[1]]
read <- function(name) read.csv(file.path(given[3], name))
cohort <- if (case[1] == "predict") "graft" else case[1]
subjects <- read(paste0(cohort, "_subjects.csv"))
visits <- switch(cohort,
  pbc = transform(read("pbc_visits.csv"), y = log(bili)),
  graft = transform(read("graft_visits.csv"), y = log(scr)),
  renal = transform(read("renal_gfr.csv.gz"), y = log(gfr), year = years))
event <- switch(cohort,
  pbc = Surv(years, death) ~ trt + age,
  graft = Surv(years, failure) ~ scr3 + ar + age + cv + aci + p2008 + gr,
  renal = Surv(fuyears, failure) ~ age + weight)
forms <- if ("slope" %in% case) ~ value(y) + slope(y) else ~ value(y)
set.seed(as.integer(given[4]))

seconds <- system.time({
  control <- lmeControl(opt = "optim")
  markers <- lme(y ~ year, visits, ~ year | id, control = control)
  if ("markers" %in% case) {
    markers <- list(markers, lme(albumin ~ year, visits, ~ year | id, control = control),
                    mixed_model(hepato ~ year, random = ~ 1 | id, data = visits, family = binomial()))
    forms <- NULL
  }
  if ("competing" %in% case) {
    subjects <- crisk_setup(subjects, "status", "censored", "cause")
    event <- Surv(years, status2) ~ (trt + age):strata(cause)
    forms <- ~ value(y):cause
  }
  arguments <- list(coxph(event, subjects, model = TRUE), markers, time_var = "year", functional_forms = forms,
                    data_Surv = subjects, cores = 1)
  if (given[2] == "weibull") arguments$base_hazard <- "weibull"
  if (case[1] == "predict") arguments$n_iter <- 1000
  fit <- do.call(jm, arguments)
})

if (case[1] == "predict") {
  some <- head(subjects[subjects$years > 3, ], 200)
  new <- merge(visits[visits$year <= 3, ], transform(some, years = 3, failure = 0))
  new <- new[order(new$id, new$year), ]
  seconds <- system.time(predict(fit, new, process = "event", times = 8, cores = 1))
  cat(nrow(some), sum(seconds[-3], na.rm = TRUE), "\n")
} else {
  blocks <- fit$mcmc[grep("^(betas|sigmas|D|gammas|alphas)", names(fit$mcmc))]
  ess <- unlist(lapply(blocks, function(block) apply(as.array(block, drop = FALSE), 2, posterior::ess_bulk)))
  cat(min(ess, na.rm = TRUE), sum(seconds[-3], na.rm = TRUE), "\n")
}
