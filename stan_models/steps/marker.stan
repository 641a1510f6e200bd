// The likelihood of marker k.
real spread = spread_at[k] ? theta[spread_at[k]] : 1;
real df = df_at[k] ? theta[df_at[k]] : 1;

if (uses_sums[k]) {
  // |e - X move - Z b|^2, so that the number of visits costs nothing
  vector[max_p] move = theta[alpha_at[k]] - pilot_alpha[k];
  real squares = ee[k] + dot_product(move, XX[k] * move - 2 * Xe[k]);
  if (!all_gaussian) {
    for (r in first_effect[k] : last_effect[k]) {
      vector[n] slope = 0.5 * precision_sums[r, r, : , 1] .* b[r] - pull_sums[r] * append_row(1, -move);
      for (s in first_effect[k] : (r - 1)) {
        slope += precision_sums[r, s, : , 1] .* b[s];
      }
      squares += 2 * dot_product(b[r], slope);
    }
  }
  target += -sum(visits_of_subject[k]) * log(spread) - 0.5 * squares / square(spread);
} else {
  array[N[k]] int subject = visit_subject[k, 1 : N[k]];
  vector[N[k]] m;
  if (curve_of[k]) {
    m = curve(curve_of[k], X[k, 1 : N[k], 1], phi, subject);
  } else {
    m = X[k, 1 : N[k]] * theta[alpha_at[k]];
    for (r in first_effect[k] : last_effect[k]) {
      m += Z[r, 1 : N[k]] .* b[r][subject];
    }
  }

  if (!has_sigma[k]) {
    target += discrete_marker(family[k], counts[k, 1 : N[k]], trials[k, 1 : N[k]], m, spread);
  } else if (family[k] == 3) {
    target += subject_t_errors(y[k, 1 : N[k]] - m, visit_edges[k], visits_of_subject[k], spread, df);
  } else if (n_observed[k] == N[k]) {
    target += observed_values(family[k], y[k, 1 : N[k]], m, spread, df);
  } else {
    int seen = n_observed[k];
    int below = seen + n_below[k];
    target += observed_values(family[k], y[k, 1 : seen], m[1 : seen], spread, df);
    if (below > seen) {
      target += values_below(family[k], y[k, (seen + 1) : below] - m[(seen + 1) : below], spread, df);
    }
    if (N[k] > below) {
      target += values_below(family[k], m[(below + 1) : N[k]] - y[k, (below + 1) : N[k]], spread, df);
    }
  }
}
