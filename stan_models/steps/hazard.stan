// The likelihood of cause c: the log hazard at each event, less the cumulative hazard.
array[M[c]] int subject = point_subject[c, 1 : M[c]];
vector[n_values + 1] factors = append_row(theta, 1);

vector[n] steady = steady_columns[c] * (factors[steady_at[c, 1]] .* factors[steady_at[c, 2]]);
for (j in 1 : n_steady_loadings[c]) {
  steady += theta[steady_eta_at[c, j]] * (steady_loadings[c, j] .* b[steady_effect[c, j]]);
}

// Without strata the baseline joins the timed terms' product, which saves two passes over the points.
int n_shared = n_strata[c] == 1 ? n_basis[c] : 0;
matrix[n_basis[c], n_strata[c]] coefficients;
for (s in 1 : n_strata[c]) {
  vector[n_basis[c]] values = theta[baseline_at[c, 1 : n_basis[c], s]];
  coefficients[ : , s] = baseline_coefficients(baseline[c], values);
}
vector[max_timed] products = factors[timed_at[c, 1]] .* factors[timed_at[c, 2]];
vector[M[c]] log_hazard = steady[subject]
                          + append_col(timed_columns[c, 1 : M[c]], basis[c, 1 : M[c], 1 : n_shared])
                            * append_row(products, coefficients[1 : n_shared, 1]);
for (j in (n_shared + 1) : n_basis[c]) {
  vector[n_strata[c]] by_stratum = coefficients[j]';
  log_hazard += basis[c, 1 : M[c], j] .* by_stratum[stratum[c, 1 : M[c]]];
}

for (j in 1 : n_timed_loadings[c]) {
  vector[n] shared = theta[timed_eta_at[c, j]] * b[timed_effect[c, j]];
  log_hazard += timed_loadings[c, j, 1 : M[c]] .* shared[subject];
}
for (j in 1 : n_curve_terms[c]) {
  log_hazard += theta[curve_eta_at[c, j]]
                * (curve_weights[c, j, 1 : M[c]]
                   .* curve(curve_which[c, j], curve_times[c, j, 1 : M[c]], phi, subject));
}

target += sum(log_hazard[1 : n_events[c]]);
if (baseline[c] == 2) {
  // the gamma process's jumps integrate out, and are drawn exactly afterwards
  vector[n_jumps[c]] at_risk = rep_vector(jump_rate[c], n_jumps[c]);
  array[n_span_nodes[c]] vector[n_entries[c]] hazard;
  for (j in 1 : n_span_nodes[c]) {
    hazard[j] = exp(log_hazard[entry_point[c, j, 1 : n_entries[c]]]);
  }
  for (power in 1 : n_span_nodes[c]) {
    vector[n_entries[c]] entries = entry_polynomial[c, power, 1, 1 : n_entries[c]] .* hazard[1];
    for (j in 2 : n_span_nodes[c]) {
      entries += entry_polynomial[c, power, j, 1 : n_entries[c]] .* hazard[j];
    }
    vector[n_entries[c]] running = cumulative_sum(entries);
    at_risk += jump_powers[c, power, 1 : n_jumps[c]] .* running[risk_upto[c, 1 : n_jumps[c]]];
  }
  target += -dot_product(jump_shape[c, 1 : n_jumps[c]], log(at_risk));
} else {
  target += -dot_product(weight[c, 1 : M[c]], exp(log_hazard));
}
