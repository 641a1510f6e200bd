// The effects and paths of the subjects, then of the late entrants' copies; see data/entry.stan.
array[q] vector[n + n_copies] all_b;
array[n_drifts] vector[n_cells + n_copy_cells] all_paths;
if (n_copies) {
  vector[n_copies] stretch = rep_vector(1, n_copies);
  if (n_stretch_powers) {
    vector[n_stretch_powers] powers = linspaced_vector(n_stretch_powers, 0, n_stretch_powers - 1);
    stretch = exp(copy_stretch * exp(-log(theta[effects_df_at]) * powers));
  }
  array[q] vector[n_copies] copy_b; // solves W b = scores
  for (r in 1 : q) {
    vector[n_copies] rest = n_stretch_powers ? stretch .* copy_scores[r] : copy_scores[r];
    for (s in 1 : (r - 1)) {
      rest -= W[r, s] * copy_b[s];
    }
    copy_b[r] = rest / W[r, r];
    all_b[r] = append_row(b[r], copy_b[r]);
  }
} else {
  all_b = b;
}
for (d in 1 : n_drifts) {
  vector[n_cells] w = segment(path, (d - 1) * n_cells + 1, n_cells);
  if (n_copies) {
    real reach = drift_range_at[d] ? theta[drift_range_at[d]] : fixed_range[d];
    vector[n_knots] carried = -exp(-knot_gaps / reach);
    vector[n_knots] step_sd = inv_sqrt(step_precisions(knot_gaps, theta[drift_at[d]], reach));
    vector[n_copy_cells] below = carried[copy_cell_knot];
    vector[n_copy_cells] steps = step_sd[copy_cell_knot] .* copy_path_scores[d];
    all_paths[d] = append_row(w, solve_forwards(below, steps, copy_knot_edges));
  } else {
    all_paths[d] = w;
  }
}
