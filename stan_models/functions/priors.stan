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

// A prior may describe a function of the parameter. Each of these gives that function, and its log derivative.
array[] real on_value(real x) {
  return {x, 0};
}

array[] real on_log(real x) {
  return {log(x), -log(x)};
}

array[] real on_square(real x) {
  return {square(x), log(x)};
}

array[] real on_exp(real x) {
  return {exp(x), x};
}

/** Here and in the next, jmstan reads each option's number from these lines, by the name of its function. */
array[] real on_scale(real x, int on) {
  if (on == 1) return on_value(x);
  else if (on == 2) return on_log(x);
  else if (on == 3) return on_square(x);
  else if (on == 4) return on_exp(x);
  else fatal_error("Unknown scale of a prior ", on);
}

real log_kernel(real x, int prior, array[] real a) {
  if (prior == 1) return normal_prior(x, a);
  else if (prior == 2) return student_t_prior(x, a);
  else if (prior == 3) return gamma_prior(x, a);
  else if (prior == 4) return inv_gamma_prior(x, a);
  else if (prior == 5) return symmetric_beta_prior(x, a);
  else if (prior == 6) return uniform_prior(x, a);
  else fatal_error("Unknown prior ", prior);
}

real log_prior(real x, int prior, int on, array[] real a) {
  array[2] real described = on_scale(x, on);
  return log_kernel(described[1], prior, a) + described[2];
}
