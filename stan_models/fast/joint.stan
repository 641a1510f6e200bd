// The general joint model of markers and event times, as jmstan fits it. The plain programs one folder up are
// easier to read; docs/models.md has the mathematics.
//
//   y_ij   ~ family(m_i(t_ij))                       m_i(t) = x_i(t)'alpha + d_i(t)'b_i + any drift W_i(t), or a curve
//   h_i(t) = h0(t) exp(c_i'omega + eta'm_i(t))       one hazard for each cause
//   b_i    ~ normal or t (0, Sigma)
//
// The sampler moves `u`, which is close to standard normal. Everything between `u` and the model's own
// parameters is a change of variables with its Jacobian, so the pilot's values affect speed and nothing else.
functions {
  #include functions/priors.stan
  #include functions/effects.stan
  #include functions/families.stan
  #include functions/baselines.stan
  #include fast/curves.stan
  #include fast/pieces.stan
  #include fast/transforms.stan
  #include fast/sums.stan
  #include fast/drift/functions.stan
  #include fast/variability/functions.stan
}
data {
  int<lower=1> n; // subjects
  int<lower=0> n_copies; // of those who enter late; see data/entry.stan
  int<lower=1> q; // effects of each
  #include fast/data/parameters.stan
  #include fast/data/markers.stan
  #include fast/data/hazards.stan
  #include fast/data/whitening.stan
  #include fast/data/drifts.stan
  #include fast/data/variability.stan
  #include fast/data/entry.stan
}
parameters {
  vector[n_free + n * q + n_drifts * n_cells] u;
}
transformed parameters {
  vector[n_free] free = location + scale * u[1 : n_free];
  vector[n_free] centred = constrain(free, bounds, has_lower, has_upper, shrunk_by, information);
  // every population parameter, on the user's scale; the `*_at` indices point into it
  vector[n_values] theta = uncentre * append_row(centred, constants);
  matrix[q, q] W = precision_root(theta, sd_at, partial_at);
  array[q] vector[n] b;
  vector[n_drifts * n_cells] path;
  real log_jacobian_of_effects = 0; // of the step from u to b and the paths
  real drift_terms = 0; // the paths' density, and the sums of Gaussian markers that drift
  // if all is Gaussian: every term in b of the markers' likelihoods and of the effects' distribution
  real completed_square = 0;
  {
    // Under the markers' Gaussian approximations, b_i has the precision L_i L_i' and the mean L_i' \ mode_i.
    vector[n_markers] tau = error_precisions(theta, sigma_at);
    #include fast/drift/eliminate.stan
    vector[n_mean_directions] mean_factors = mean_directions * append_row(1, u[1 : n_free]);
    vector[n_log_sd_directions] log_sd_factors = log_sd_directions * u[1 : n_free];

    // Any effects of log sigmas come first. The others are then whitened with each subject's own error precision.
    for (pass in (q > q_trajectories ? 1 : 2) : 2) {
      int first = pass == 1 ? q_trajectories + 1 : 1;
      int last = pass == 1 ? q : q_trajectories;
      array[n_markers] vector[sigma_rows] own_tau; // over the pilot's
      for (k in 1 : n_markers) {
        if (pass == 2 && log_sigma_of[k]) {
          int j = log_sigma_of[k];
          vector[max_p] gamma = theta[alpha_at[j]];
          vector[n] log_sigma = subject_log_sigma(mean_X[j], mean_Z, gamma, b, first_effect[j], last_effect[j]);
          own_tau[k] = exp(2 * (pilot_log_sigma[k] - log_sigma));
        }
      }
      array[q, q] vector[n] L = conditional_root(precision_sums, W, tau, own_tau, marker_of, log_sigma_of, drift_of,
                                                 drift_precision, first, last);
      array[q] vector[n] mode = whitened_mode(L, score_sums, theta, alpha_at, pilot_alpha, tau, own_tau, marker_of,
                                              log_sigma_of, drift_of, drift_score, first, last);
      log_jacobian_of_effects -= sum_log_determinants(L, n, first, last);

      // b_i = L_i' \ (mode_i + z_i), by back-substitution. z_i would be the subject's own part of u if the
      // approximations were exact; warm-up learns how its mean and log SD follow the population's part.
      for (back in first : last) {
        int r = first + last - back;
        vector[n] own = segment(u, n_free + (r - 1) * n + 1, n);
        if (has_log_sd) {
          vector[n] log_sd = log_sd_loadings[r] * log_sd_factors;
          own .*= exp(log_sd);
          log_jacobian_of_effects += sum(log_sd);
        }
        vector[n] z = effect_scale[r] .* own + mean_loadings[r] * mean_factors;
        vector[n] centre = mode[r];
        for (s in (last + 1) : q) {
          centre -= L[s, r] .* b[s];
        }
        vector[n] rest = centre + z;
        for (s in (r + 1) : last) {
          rest -= L[s, r] .* b[s];
        }
        b[r] = rest ./ L[r, r];
        if (all_gaussian && pass == 2) {
          completed_square += 0.5 * (dot_self(centre) - dot_self(z));
        }
      }
    }
    #include fast/drift/paths.stan
  }
}
model {
  target += log_jacobian_of_bounds(free, centred, has_lower, has_upper, shrunk_by, information);
  target += log_jacobian_of_effects;

  // The population parameters' priors
  for (j in 1 : n_free) {
    if (shrunk_by[j]) {
      target += normal_lupdf(centred[j] | 0, centred[shrunk_by[j]]);
    } else {
      target += log_prior(prior_is_centred[j] ? centred[j] : theta[j], prior_family[j], prior_on[j],
                          prior_arguments[j]);
    }
  }
  if (wishart_scale > 0) {
    target += -0.5 * wishart_scale * dot_self(to_vector(W));
  }

  // The effects' distribution
  target += n * sum(log(diagonal(W)));
  if (effects_df_at) {
    target += t_effects(b, W, blocks, theta[effects_df_at]);
  } else if (all_gaussian) {
    target += completed_square;
    for (r in (q_trajectories + 1) : q) { // and the terms in the log sigmas' effects alone
      vector[n] e = W[r, r] * b[r];
      for (s in (q_trajectories + 1) : (r - 1)) {
        e += W[r, s] * b[s];
      }
      target += -0.5 * dot_self(e);
    }
  } else {
    target += normal_effects(b, W, blocks);
  }

  target += drift_terms;

  #include fast/copies.stan

  // Each subject's curve parameters, phi = x'beta + a
  array[n_phi] vector[n + n_copies] phi;
  for (j in 1 : n_phi) {
    phi[j] = phi_X[j, original] * theta[phi_beta_at[j]];
    for (r in phi_first_effect[j] : phi_last_effect[j]) {
      phi[j] += phi_Z[r, original] .* all_b[r];
    }
  }

  vector[n_values + 1] factors = append_row(theta, 1);

  // The markers
  for (k in 1 : n_markers) {
    vector[max_p] alpha = theta[alpha_at[k]];
    if (uses_sums[k] && log_sigma_of[k]) {
      #include fast/variability/sums.stan
    } else if (uses_sums[k]) {
      vector[max_p] change = alpha - pilot_alpha[k];
      real squares = ee[k] + dot_product(change, XX[k] * change - 2 * Xe[k]);
      if (!all_gaussian && !drift_of[k]) {
        squares += squares_from_effects(b, change, precision_sums, score_sums, first_effect[k], last_effect[k]);
      }
      real sigma = theta[sigma_at[k]];
      target += -n_visits[k] * log(sigma) - 0.5 * squares / square(sigma);
    } else if (family[k]) {
      array[N[k]] int subject = visit_subject[k, 1 : N[k]];
      vector[N[k]] m;
      if (curve_of[k]) {
        m = curve(curve_of[k], X[k, 1 : N[k], 1], phi, subject);
      } else {
        m = X[k, 1 : N[k]] * alpha;
        for (r in first_effect[k] : last_effect[k]) {
          m += Z[r, 1 : N[k]] .* b[r][subject];
        }
        if (drift_of[k]) {
          int d = drift_of[k];
          vector[n_cells] w = segment(path, (d - 1) * n_cells + 1, n_cells);
          for (j in 1 : 2) {
            m += visit_loadings[d, j, 1 : N[k]] .* w[visit_cells[d, j, 1 : N[k]]];
          }
        }
      }
      if (log_sigma_of[k]) {
        #include fast/variability/visits.stan
      }
      vector[n_family_parameters[k]] own = factors[family_at[k, 1 : n_family_parameters[k]]];
      target += marker_log_likelihood(family[k], m, own, y[k, 1 : N[k]], counts[k, 1 : n_counts[k]],
                                      trials[k, 1 : n_counts[k]], side[k, 1 : n_censored[k]], visit_edges[k]);
    }
  }

  // Each cause: the log hazard at its events, less the cumulative hazard
  vector[max(n_functions) ? max_M : 0] from_functions;
  vector[n_copies] before_entry = rep_vector(0, n_copies); // the copies' cumulative hazards
  for (c in 1 : n_predictors) {
    array[M[c]] int subject = point_subject[c, 1 : M[c]];

    // c'omega + eta'm(t): the terms that are constant in time, by subject
    vector[n + n_copies] by_subject = constant_columns[c] * (factors[constant_at[c, 1]] .* factors[constant_at[c, 2]]);
    for (j in 1 : n_constant_loadings[c]) {
      by_subject += factors[constant_eta_at[c, j]] * (constant_loadings[c, j] .* all_b[constant_effect[c, j]]);
    }

    // log h0(t). Without strata it joins the time-varying columns' product, which saves two passes over the points.
    int n_shared = n_strata[c] == 1 ? n_basis[c] : 0;
    matrix[n_basis[c], n_strata[c]] coefficients;
    for (s in 1 : n_strata[c]) {
      vector[n_basis[c]] own = theta[baseline_at[c, 1 : n_basis[c], s]];
      coefficients[ : , s] = baseline_coefficients(baseline[c], own);
    }
    vector[max_varying] products = factors[varying_at[c, 1]] .* factors[varying_at[c, 2]];
    vector[M[c]] log_hazard = by_subject[subject]
                              + append_col(varying_columns[c, 1 : M[c]], basis[c, 1 : M[c], 1 : n_shared])
                                * append_row(products, coefficients[1 : n_shared, 1]);
    for (j in (n_shared + 1) : n_basis[c]) {
      vector[n_strata[c]] by_stratum = coefficients[j]';
      log_hazard += basis[c, 1 : M[c], j] .* by_stratum[stratum[c, 1 : M[c]]];
    }

    // eta'm(t): the time-varying terms in the effects, in the drifts and in curves
    for (j in 1 : n_varying_loadings[c]) {
      vector[n + n_copies] eta_b = factors[varying_eta_at[c, j]] * all_b[varying_effect[c, j]];
      log_hazard += varying_loadings[c, j, 1 : M[c]] .* eta_b[subject];
    }
    for (j in 1 : n_path_terms[c]) {
      vector[n_cells + n_copy_cells] w = factors[path_eta_at[c, j]] * all_paths[path_drift[c, j]];
      if (path_is_area[c, j]) {
        vector[n_cells] areas = knot_areas[cell_knot] .* w[1 : n_cells];
        w[1 : n_cells] = solve_forwards(rep_vector(-1, n_cells), areas, knot_edges);
        if (n_copies) {
          vector[n_copy_cells] of_copies = knot_areas[copy_cell_knot] .* w[(n_cells + 1) : (n_cells + n_copy_cells)];
          w[(n_cells + 1) : (n_cells + n_copy_cells)] = solve_forwards(rep_vector(-1, n_copy_cells), of_copies,
                                                                       copy_knot_edges);
        }
      }
      for (k in (path_edges[c, j] + 1) : path_edges[c, j + 1]) {
        log_hazard += path_loadings[c, k, 1 : M[c]] .* w[path_cells[c, k, 1 : M[c]]];
      }
    }
    for (j in 1 : n_curve_terms[c]) {
      log_hazard += factors[curve_eta_at[c, j]]
                    * (curve_weights[c, j, 1 : M[c]]
                       .* curve(curve_which[c, j], curve_times[c, j, 1 : M[c]], phi, subject));
    }

    if (n_runs[c]) {
      #include fast/function_term.stan
    } else {
      if (n_functions[c]) {
        log_hazard += from_functions[1 : M[c]];
      }
      target += sum(log_hazard[1 : n_events[c]]);
      if (n_intervals[c]) {
        #include fast/intervals.stan
      }
      if (n_jumps[c]) {
        // The gamma process's jumps integrate out, and are drawn exactly afterwards.
        vector[n_jumps[c]] at_risk = risk_set_sums(log_hazard, entry_point[c], entry_polynomial[c], jump_powers[c],
                                                   risk_upto[c, 1 : n_jumps[c]], n_span_nodes[c], n_entries[c]);
        target += -dot_product(jump_shape[c, 1 : n_jumps[c]], log(jump_rate[c] + at_risk));
      } else if (n_copies) {
        int last = M[c] - copy_edges[c, n_copies + 1] + 1;
        target += -dot_product(weight[c, 1 : last], exp(log_hazard[1 : last]));
        vector[M[c] - last] log_increments = log_hazard[(last + 1) : M[c]] + log(weight[c, (last + 1) : M[c]]);
        before_entry += copies_hazards(log_increments, copy_edges[c]);
      } else {
        target += -dot_product(weight[c, 1 : M[c]], exp(log_hazard));
      }
    }
  }

  // Under delayed entry, divide by each subject's chance of entering, with the effects integrated out.
  if (n_copies) {
    vector[n_copies] survived = to_vector(copy_weights) .* exp(-before_entry);
    target += -dot_product(stands_for, log(chance_beyond + to_matrix(survived, n_late, n_each) * rep_vector(1, n_each)));
  }
}
