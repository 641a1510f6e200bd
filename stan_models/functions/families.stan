// The markers' families. Each function is a log likelihood, up to a constant, given the trajectory m on the link
// scale. A new family adds one function here, and a line in the last.

/**
 * Gaussian errors. The last values may be detection limits: `side` has a 1 for each that the truth lies below,
 * and a -1 for each that it lies above.
 */
real normal_marker(data vector y, vector m, real sigma, data vector side) {
  int n_censored = rows(side);
  int n_observed = rows(y) - n_censored;
  real total = normal_lpdf(head(y, n_observed) | head(m, n_observed), sigma);
  if (n_censored) {
    total += normal_lcdf(side .* (tail(y, n_censored) - tail(m, n_censored)) | 0, sigma);
  }
  return total;
}

/** Student t errors: Gaussians whose mixing weights, one for each visit, are integrated out. `side` is as above. */
real student_t_marker(data vector y, vector m, real sigma, real df, data vector side) {
  int n_censored = rows(side);
  int n_observed = rows(y) - n_censored;
  real total = student_t_lpdf(head(y, n_observed) | df, head(m, n_observed), sigma);
  if (n_censored) {
    total += student_t_lcdf(side .* (tail(y, n_censored) - tail(m, n_censored)) | df, 0, sigma);
  }
  return total;
}

/** Each subject's errors are multivariate t. Visits are sorted by subject, and subject i's start at edges[i]. */
real subject_t_marker(data vector y, vector m, real sigma, real df, array[] int edges) {
  int n = size(edges) - 1;
  vector[rows(y) + 1] running = append_row(0, cumulative_sum(square(y - m)));
  vector[n] squares = running[edges[2 : (n + 1)]] - running[edges[1 : n]];
  vector[n] power = (df + (to_vector(edges[2 : (n + 1)]) - to_vector(edges[1 : n]))) / 2;
  return sum(lgamma(power)) + n * (df / 2 * log(df) - lgamma(df / 2)) - rows(y) * log(sigma)
         - dot_product(power, log(df + squares / square(sigma)));
}

/** Successes out of `trials`, with the logit link. */
real binomial_marker(data vector y, data vector trials, vector m) {
  return dot_product(y, m) - dot_product(trials, log1p_exp(m));
}

/** Counts over an exposure, with the log link. */
real poisson_marker(data vector y, data vector exposure, vector m) {
  return dot_product(y, m) - dot_product(exposure, exp(m));
}

/** Counts over an exposure, with the log link and the variance mu + mu^2 / dispersion. */
real negative_binomial_marker(array[] int counts, data vector exposure, vector m, real dispersion) {
  return neg_binomial_2_log_lpmf(counts | m + log(exposure), dispersion);
}

/** Positive values with the log link, and the variance mu^2 / shape. */
real gamma_marker(data vector y, vector m, real shape) {
  vector[rows(y)] log_ratio = log(y) - m;
  return rows(y) * (shape * log(shape) - lgamma(shape)) + shape * sum(log_ratio - exp(log_ratio));
}

/** Proportions with the logit link, and the variance mu (1 - mu) / (1 + precision). */
real beta_marker(data vector y, vector m, real precision) {
  vector[rows(y)] a = precision * inv_logit(m);
  vector[rows(y)] b = precision * inv_logit(-m);
  return rows(y) * lgamma(precision) - sum(lgamma(a)) - sum(lgamma(b)) + dot_product(a, log(y))
         + dot_product(b, log1m(y));
}

/** Levels numbered from 1, under the cumulative logit. The first cut point is 0, and `cuts` are the others. */
real ordinal_marker(array[] int level, vector m, vector cuts) {
  return ordered_logistic_lpmf(level | m, append_row(0, cuts));
}

/**
 * jmstan reads each family's number from these lines, by the name of its function.
 *
 * @param own the family's own parameters, as many as it has, in the order of `Family.stan_parameters`
 * @param counts y as integers; like `trials` it is empty unless the family is discrete
 * @param trials or for counts their exposure
 */
real marker_log_likelihood(int family, vector m, vector own, data vector y, array[] int counts,
                           data vector trials, data vector side, array[] int edges) {
  if (family == 1) return normal_marker(y, m, own[1], side);
  else if (family == 2) return student_t_marker(y, m, own[1], own[2], side);
  else if (family == 3) return subject_t_marker(y, m, own[1], own[2], edges);
  else if (family == 4) return binomial_marker(y, trials, m);
  else if (family == 5) return poisson_marker(y, trials, m);
  else if (family == 6) return negative_binomial_marker(counts, trials, m, own[1]);
  else if (family == 7) return gamma_marker(y, m, own[1]);
  else if (family == 8) return beta_marker(y, m, own[1]);
  else if (family == 9) return ordinal_marker(counts, m, own);
  else fatal_error("Unknown family ", family);
}
