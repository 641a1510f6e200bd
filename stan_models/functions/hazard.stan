// Baselines: 1 Weibull, 2 Cox, 0 any whose parameters are its coefficients (piecewise, spline).

// The Weibull's basis is (1, log t), as log h0(t) = log_rate + log(shape) + (shape - 1) log t.
vector baseline_coefficients(int baseline, vector values) {
  if (baseline == 1) {
    return [values[1] + log(values[2]), values[2] - 1]';
  }
  return values;
}
