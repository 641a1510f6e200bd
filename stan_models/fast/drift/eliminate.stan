// Integrate each path out of its marker's Gaussian approximation. What is left is a precision and a score for b.
array[q, q] vector[drift_rows] drift_precision;
array[q] vector[drift_rows] drift_score;
array[n_drifts] vector[n_knots] decay; // w_k = decay_k w_(k - 1) + Gaussian with step_precision_k
array[n_drifts] vector[n_knots] step_precision;
array[n_drifts] vector[n_anchors] anchor_weights;
// Given b, the path is M' \ ((path_mode - path_pull b + z) / path_root), with z standard normal.
array[n_drifts] vector[n_cells] path_below;
array[n_drifts] vector[n_cells] path_root;
array[n_drifts] vector[n_cells] path_mode;
array[q] vector[n_cells] path_pull;
for (d in 1 : n_drifts) {
  int k = drift_marker[d];
  real reach = drift_range_at[d] ? theta[drift_range_at[d]] : fixed_range[d];
  decay[d] = exp(-knot_gaps / reach);
  step_precision[d] = step_precisions(knot_gaps, theta[drift_at[d]], reach);
  vector[n_knots] at_knots = to_vector(knot_edges[2 : (n_knots + 1)]) - to_vector(knot_edges[1 : n_knots]);
  drift_terms += 0.5 * dot_product(at_knots, log(step_precision[d]));

  vector[1 + n_anchors] interpolated = anchor_polynomials[d, : , 1];
  if (transient_at[d, 1]) {
    vector[2] place = [log1m(theta[transient_at[d, 1]]), log(theta[transient_at[d, 2]])]';
    vector[2] in_box = (place - transient_centre[d]) ./ transient_radius[d];
    interpolated = anchor_polynomials[d] * chebyshev_terms(in_box, n_degrees);
  }
  anchor_weights[d] = tau[k] * interpolated[2 : (1 + n_anchors)];
  vector[1 + max_p] residual = append_row(1, pilot_alpha[k] - theta[alpha_at[k]]);
  vector[n_score_columns] score_weights = to_vector(anchor_weights[d] * residual');

  vector[n_knots + 1] from_next = append_row(square(decay[d]) .* step_precision[d], 0);
  vector[n_knots] from_before = -decay[d] .* step_precision[d];
  from_before[1] = 0;
  vector[n_cells] before = HH_before[d] * anchor_weights[d] + from_before[cell_knot];
  vector[n_cells] on_diagonal = HH_diagonal[d] * anchor_weights[d] + step_precision[d][cell_knot]
                                + from_next[cell_next_knot];
  vector[n_cells] pivots = path_pivots(on_diagonal, before, knot_edges);
  vector[n_cells] below = before ./ pivots[cell_before];
  path_below[d] = below;
  path_root[d] = sqrt(pivots);
  log_jacobian_of_effects -= 0.5 * sum(log(pivots));
  vector[n_cells] score = H_scores[d] * score_weights;
  path_mode[d] = solve_forwards(below, score, knot_edges) ./ path_root[d];
  for (r in first_effect[k] : last_effect[k]) {
    vector[n_cells] border = HZ[r] * anchor_weights[d];
    path_pull[r] = solve_forwards(below, border, knot_edges) ./ path_root[d];
    vector[n_cells] with_mode = path_pull[r] .* path_mode[d];
    drift_score[r] = Z_scores[r] * score_weights - sum_cells(with_mode, subject_cells, n, n_knots);
    for (s in first_effect[k] : r) {
      vector[n_cells] with_pull = path_pull[r] .* path_pull[s];
      drift_precision[r, s] = ZZ[r, s] * anchor_weights[d] - sum_cells(with_pull, subject_cells, n, n_knots);
    }
  }
  if (uses_sums[k]) {
    drift_terms += 0.5 * (dot_self(path_mode[d]) - dot_product(residual, pooled_scores[d] * score_weights))
                   - interpolated[1];
  }
}
