# usage: Rscript validation.R, in this folder. Writes validation.json and gbsg_risks.csv.
# Needs survival, riskRegression, Hmisc, jsonlite and pmcalibration.
suppressMessages({library(survival); library(riskRegression); library(pmcalibration)})
cloglog <- function(p) log(-log(1 - p))
errors <- function(observed, p) {
  e <- abs(observed - p)
  list(ici = mean(e), e50 = unname(quantile(e, 0.5)), e90 = unname(quantile(e, 0.9)))
}
spline <- function(x) Hmisc::rcspline.eval(x, knots = quantile(x, c(0.1, 0.5, 0.9)), inclx = TRUE)
input <- read.csv("accuracy_input.csv")

one <- function(time, status) {
  d <- data.frame(t = input[[time]], s = input[[status]], p = input$risk_a, z = input$risk_b)[input[[time]] > 2, ]
  cut <- transform(d, s = s * (t <= 7), t = pmin(t, 7.1), x = cloglog(p))
  incidence <- function(rows) summary(survfit(Surv(t, factor(s, 0:2)) ~ 1, rows), times = 7, extend = TRUE)
  all <- incidence(d)
  result <- list(time = time, status = status, observed_expected = all$pstate[2] / mean(d$p), observed_se = all$std.err[2])
  if (any(d$s == 2)) {
    long <- finegray(Surv(t, factor(s, 0:2)) ~ ., transform(cut, id = seq_along(t), b = spline(x)[, 2]), etype = "1")
    line <- coxph(Surv(fgstart, fgstop, fgstatus) ~ x, long, weights = fgwt, cluster = id)
    curve <- coxph(Surv(fgstart, fgstop, fgstatus) ~ x + b, long, weights = fgwt)
    observed <- 1 - c(summary(survfit(curve, transform(cut, b = spline(x)[, 2])), times = 7)$surv)
    result <- c(result, errors(observed, d$p))
  } else {
    line <- coxph(Surv(t, s) ~ x, cut)
    m <- pmcalibration(Surv(cut$t, cut$s), d$p, "rcs", time = 7, nk = 3, ci = "none", plot = FALSE)$metrics
    result <- c(result, ici = m[["Eavg"]], e50 = m[["E50"]], e90 = m[["E90"]])
  }
  result <- c(result, calibration_slope = unname(coef(line)), calibration_slope_se = sqrt(vcov(line)[1]))
  result$net_benefit <- sapply(c(0.1, 0.2, 0.3), function(h) mean(d$p >= h) * (incidence(d[d$p >= h, ])$pstate[2] - h) / (1 - h))
  scored <- Score(list(p = d$p), Hist(t, s) ~ 1, d, times = 7, cause = 1, plots = "ROC", se.fit = FALSE)
  roc <- scored$ROC$plotframe
  rates <- sapply(c(0.1, 0.2, 0.3), function(h) c(max(roc$TPR[roc$risk >= h]), 1 - max(roc$FPR[roc$risk >= h])))
  weighted <- Score(list(p = d$p), Hist(t, s) ~ z, d, times = 7, cause = 1, cens.model = "cox", se.fit = FALSE)
  c(result, list(sensitivity = rates[1, ], specificity = rates[2, ], cox_auc = weighted$AUC$score$AUC,
                 cox_brier = weighted$Brier$score$Brier[2]))
}
cases <- list(one("years", "death"), one("years", "cause"), one("years_tied", "death"), one("years_tied", "cause"))

known <- subset(input, years > 7 | death == 1)
y <- known$years <= 7 & known$death == 1
line <- glm(y ~ qlogis(known$risk_a), family = binomial)
m <- pmcalibration(as.numeric(y), known$risk_a, "rcs", nk = 3, ci = "none", plot = FALSE)$metrics
binary <- list(calibration_slope = coef(line)[[2]], calibration_slope_se = sqrt(vcov(line)[2, 2]),
               ici = m[["Eavg"]], e50 = m[["E50"]], e90 = m[["E90"]])
jsonlite::write_json(list(cases = cases, binary = binary), "validation.json", digits = 8, auto_unbox = TRUE, pretty = TRUE)

# The model of McLernon et al. (2023): five years of the Rotterdam cohort, to be validated on GBSG.
terms <- function(d, size) {
  nodes <- pmin(d$nodes, quantile(rotterdam$nodes, 0.99, type = 1))
  data.frame(size, nodes, bend = c(Hmisc::rcspline.eval(nodes, knots = c(0, 1, 9))), high = d$grade == 3)
}
years <- with(rotterdam, ifelse(recur == 0 & death == 1, dtime, rtime)) / 365.25
training <- cbind(terms(rotterdam, rotterdam$size), t = pmin(years, 5), s = with(rotterdam, pmax(recur, death)) * (years <= 5))
model <- coxph(Surv(t, s) ~ size + nodes + bend + high, training, x = TRUE)
risk <- predictRisk(model, terms(gbsg, cut(gbsg$size, c(-1, 20, 50, Inf), levels(rotterdam$size))), 5)
write.csv(data.frame(days = gbsg$rfstime, status = gbsg$status, risk = round(c(risk), 7)), "gbsg_risks.csv", row.names = FALSE, quote = FALSE)
