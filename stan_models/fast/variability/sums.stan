// Gaussian errors with one sigma for each subject, by the subjects' sums of squares.
int j = log_sigma_of[k];
vector[max_p] gamma = theta[alpha_at[j]];
vector[n] log_sigma = subject_log_sigma(mean_X[j], mean_Z, gamma, b, first_effect[j], last_effect[j]);
vector[1 + max_p] residual = append_row(1, pilot_alpha[k] - alpha);
vector[n] squares = square_sums[k] * to_vector(residual * residual');
if (!all_gaussian) {
  for (r in first_effect[k] : last_effect[k]) {
    vector[n] half = half_of_effect(b, residual, precision_sums, score_sums, first_effect[k], r);
    squares += 2 * (b[r] .* half);
  }
}
target += -dot_product(visit_counts[k], log_sigma)
          - 0.5 * dot_product(squares, exp(2 * (pilot_log_sigma[k] - log_sigma)));
