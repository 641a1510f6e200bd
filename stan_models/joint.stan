// A joint model of markers and event times. docs/models.md has the mathematics.
//
//   y_ij   ~ family(m_i(t_ij))                       m_i(t) = x_i(t)'alpha + d_i(t)'b_i, or a curve
//   h_i(t) = h0(t) exp(c_i'omega + eta'm_i(t))       one hazard for each cause
//   b_i    ~ normal or t (0, Sigma)
//
// The sampler moves `u`, which is close to standard normal. Everything between `u` and the model's own
// parameters is a change of variables with its Jacobian, so the pilot's values affect speed and nothing else.
functions {
  #include functions/priors.stan
  #include functions/effects.stan
  #include functions/families.stan
  #include functions/hazard.stan
  #include functions/curves.stan
}
data {
  int<lower=1> n; // subjects
  int<lower=1> q; // effects of each
  #include data/parameters.stan
  #include data/markers.stan
  #include data/hazards.stan
  #include data/whitening.stan
}
parameters {
  vector[n_free + n * q] u;
}
transformed parameters {
  vector[n_free] free = location + scale * u[1 : n_free];
  vector[n_free] centred = constrain_lp(free, bounds, bound_kind, shrunk_by, information);
  // every population parameter, on the user's scale; the `*_at` indices point into it
  vector[n_values] theta = uncentre * append_row(centred, constants);
  matrix[q, q] root = precision_root(theta, sd_at, partial_at);
  array[q] vector[n] b;
  real log_change; // what the step from u to b adds to the log density
  {
    #include steps/effects.stan
  }
}
model {
  target += log_change;

  for (j in 1 : n_free) {
    if (shrunk_by[j]) {
      target += normal_lupdf(centred[j] | 0, centred[shrunk_by[j]]);
    } else {
      target += log_prior(prior_is_centred[j] ? centred[j] : theta[j], prior_family[j], prior_on[j],
                          prior_arguments[j]);
    }
  }

  if (wishart_scale > 0) {
    target += -0.5 * wishart_scale * dot_self(to_vector(root));
  }

  target += n * sum(log(diagonal(root)));
  if (effects_df_at) {
    target += t_effects(b, root, blocks, theta[effects_df_at]);
  } else if (!all_gaussian) {
    target += normal_effects(b, root, blocks);
  }

  // each subject's curve parameters, phi = x'beta + a
  array[n_phi] vector[n] phi;
  for (j in 1 : n_phi) {
    phi[j] = phi_X[j] * theta[phi_beta_at[j]];
    for (r in phi_first_effect[j] : phi_last_effect[j]) {
      phi[j] += phi_Z[r] .* b[r];
    }
  }

  for (k in 1 : n_markers) {
    #include steps/marker.stan
  }
  for (c in 1 : n_causes) {
    #include steps/hazard.stan
  }
}
