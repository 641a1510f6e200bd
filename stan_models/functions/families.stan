// Families: 1 normal, 2 t, 3 t with one weight per subject, 4 binomial, 5 Poisson, 6 negative binomial.
// The t laws are Gaussians whose mixing weights are integrated out.

real observed_values(int family, vector y, vector m, real sigma, real df) {
  if (family == 1) {
    return normal_lpdf(y | m, sigma);
  }
  return student_t_lpdf(y | df, m, sigma);
}

// The log probability that each error is at most `bound`.
real values_below(int family, vector bound, real sigma, real df) {
  if (family == 1) {
    return normal_lcdf(bound | 0, sigma);
  }
  return student_t_lcdf(bound | df, 0, sigma);
}

// Each subject's errors are multivariate t. Visits are sorted by subject, and subject i's start at edges[i].
real subject_t_errors(vector errors, array[] int edges, vector visits, real sigma, real df) {
  int n = rows(visits);
  vector[rows(errors) + 1] running = append_row(0, cumulative_sum(square(errors)));
  vector[n] squares = running[edges[2 : (n + 1)]] - running[edges[1 : n]];
  vector[n] power = (df + visits) / 2;
  return sum(lgamma(power)) + n * (df / 2 * log(df) - lgamma(df / 2)) - rows(errors) * log(sigma)
         - dot_product(power, log(df + squares / square(sigma)));
}

real discrete_marker(int family, array[] int counts, array[] int trials, vector m, real dispersion) {
  if (family == 4) {
    return dot_product(to_vector(counts), m) - dot_product(to_vector(trials), log1p_exp(m));
  } else if (family == 5) {
    return dot_product(to_vector(counts), m) - sum(exp(m));
  }
  return neg_binomial_2_log_lpmf(counts | m, dispersion);
}
