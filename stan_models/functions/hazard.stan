// Baselines: 1 Weibull, 2 Cox, 0 any whose parameters are its coefficients (piecewise, spline).

// The Weibull's basis is (1, log t), as log h0(t) = log_rate + log(shape) + (shape - 1) log t.
vector baseline_coefficients(int baseline, vector values) {
  if (baseline == 1) {
    return [values[1] + log(values[2]), values[2] - 1]';
  }
  return values;
}

// The entries are sorted from the last exit to the first, so a risk set is a run of them.
vector risk_set_sums(vector entries, array[] int upto, array[] int skip) {
  vector[rows(entries) + 1] running = append_row(0, cumulative_sum(entries));
  return running[upto] - running[skip];
}
