// Each path given b, and what remains of its density and its Gaussian marker's.
for (d in 1 : n_drifts) {
  int k = drift_marker[d];
  int first = (d - 1) * n_cells + 1;
  int last = d * n_cells;
  vector[n_cells] own = segment(u, n_free + n * q + first, n_cells);
  if (has_log_sd) {
    vector[n_cells] log_sd = path_log_sd_loadings[first : last] * log_sd_factors;
    own .*= exp(log_sd);
    log_jacobian_of_effects += sum(log_sd);
  }
  vector[n_cells] z = path_scale[first : last] .* own + path_mean_loadings[first : last] * mean_factors;
  vector[n_cells] rest = path_mode[d] + z;
  for (r in first_effect[k] : last_effect[k]) {
    rest -= path_pull[r] .* b[r][cell_subject];
  }
  rest ./= path_root[d];
  vector[n_cells] below = path_below[d];
  vector[n_cells] w = solve_backwards(below, rest, knot_edges);
  path[first : last] = w;

  if (uses_sums[k]) {
    drift_terms -= 0.5 * dot_self(z);
    if (n_far[d]) {
      drift_terms -= dot_product(HH_far[d, 1 : n_far[d]] * anchor_weights[d],
                                 w[far_cells[d, 1, 1 : n_far[d]]] .* w[far_cells[d, 2, 1 : n_far[d]]]);
    }
    if (!all_gaussian) {
      for (r in first_effect[k] : last_effect[k]) {
        vector[n] pull = drift_score[r] - 0.5 * drift_precision[r, r] .* b[r];
        for (s in first_effect[k] : (r - 1)) {
          pull -= drift_precision[r, s] .* b[s];
        }
        drift_terms += dot_product(b[r], pull);
      }
    }
  } else {
    vector[n_knots] carried = decay[d];
    carried[1] = 0;
    drift_terms -= 0.5 * dot_product(step_precision[d][cell_knot], square(w - carried[cell_knot] .* w[cell_before]));
  }
}
