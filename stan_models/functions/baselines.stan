// Baseline hazards. Each is linear in a basis, log h0(t) = basis(t) . coefficients, and its function gives those
// coefficients from its own parameters. A new baseline that needs one adds it here, with a line in the last.

/** The parameters are the coefficients, as for the piecewise and spline baselines. */
vector linear_baseline(vector own) {
  return own;
}

/** own = (log_rate, shape). The basis is (1, log t), as log h0(t) = log_rate + log(shape) + (shape - 1) log t. */
vector weibull_baseline(vector own) {
  return [own[1] + log(own[2]), own[2] - 1]';
}

/** jmstan reads each baseline's number from these lines, by the name of its function. */
vector baseline_coefficients(int baseline, vector own) {
  if (baseline == 1) return linear_baseline(own);
  else if (baseline == 2) return weibull_baseline(own);
  else fatal_error("Unknown baseline ", baseline);
}
