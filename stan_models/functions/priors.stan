// Priors as data. Each `_prior` function is a log density up to a constant, with its arguments in `a`.

/** a = (location, scale) */
real normal_prior(real x, array[] real a) {
  return -0.5 * square((x - a[1]) / a[2]);
}

/** a = (df, location, scale) */
real student_t_prior(real x, array[] real a) {
  return -0.5 * (a[1] + 1) * log1p(square((x - a[2]) / a[3]) / a[1]);
}

/** a = (shape, rate) */
real gamma_prior(real x, array[] real a) {
  return (a[1] - 1) * log(x) - a[2] * x;
}

/** a = (shape, scale) */
real inv_gamma_prior(real x, array[] real a) {
  return -(a[1] + 1) * log(x) - a[2] / x;
}

/** Beta(a[1], a[1]) on (-1, 1). An LKJ prior is a product of these over the partial correlations. */
real symmetric_beta_prior(real x, array[] real a) {
  return (a[1] - 1) * log1m(square(x));
}

/** The parameter's bounds are its limits. */
real uniform_prior(real x, array[] real a) {
  return 0;
}

/** jmstan reads each prior's number from these lines, by the name of its function. */
real prior_on_value(real x, int prior, array[] real a) {
  if (prior == 1) return normal_prior(x, a);
  else if (prior == 2) return student_t_prior(x, a);
  else if (prior == 3) return gamma_prior(x, a);
  else if (prior == 4) return inv_gamma_prior(x, a);
  else if (prior == 5) return symmetric_beta_prior(x, a);
  else if (prior == 6) return uniform_prior(x, a);
  else fatal_error("Unknown prior ", prior);
}

// A prior may describe a function of the parameter, which adds a Jacobian.
real prior_on_log(real x, int prior, array[] real a) {
  return prior_on_value(log(x), prior, a) - log(x);
}

real prior_on_square(real x, int prior, array[] real a) {
  return prior_on_value(square(x), prior, a) + log(x);
}

real prior_on_exp(real x, int prior, array[] real a) {
  return prior_on_value(exp(x), prior, a) + x;
}

/** The numbers of the scales are read likewise. */
real log_prior(real x, int prior, int on, array[] real a) {
  if (on == 1) return prior_on_value(x, prior, a);
  else if (on == 2) return prior_on_log(x, prior, a);
  else if (on == 3) return prior_on_square(x, prior, a);
  else if (on == 4) return prior_on_exp(x, prior, a);
  else fatal_error("Unknown scale of a prior ", on);
}
