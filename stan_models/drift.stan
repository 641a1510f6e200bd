// The Gaussian joint model with a drift (Taylor et al. 1994; Henderson et al. 2000) and a Weibull baseline.
//
//   y_ij   = m_i(t_ij) + z_ij,    m_i(t) = x_i(t)'alpha + d_i(t)'b_i + W_i(t)
//   h_i(t) = lambda nu t^(nu - 1) exp(c_i'omega + eta_1 m_i(t) + eta_2 (x_i(t)'alpha + d_i(t)'b_i)')
//   dW_i   = -W_i / rho dt + tau dB_i from W_i(0) = 0, taken as linear between knots
//   b_i    ~ N(0, Sigma),         z_ij ~ N(0, sigma^2),    cor(z_ij, z_ik) = share exp(-|t_ij - t_ik| / r)
functions {
  // log h_i(t_i) for every subject. `fixed` is log(lambda) + c_i'omega, and m_i(t_i) = m0_i + m1_i t_i + w_i.
  vector log_hazard(vector t, vector w, real nu, vector fixed, vector m0, vector m1, vector eta) {
    return fixed + log(nu) + (nu - 1) * log(t) + eta[1] * (m0 + m1 .* t + w) + eta[2] * m1;
  }
  // Each interval between knots has its own nodes. It has no length if it lies outside (from, to).
  vector cumulative_hazard(data vector from, data vector to, data matrix rule, data vector knot, matrix W, real nu,
                           vector fixed, vector m0, vector m1, vector eta) {
    vector[rows(to)] total = rep_vector(0, rows(to));
    for (k in 1 : (rows(knot) - 1)) {
      vector[rows(to)] start = fmin(fmax(from, knot[k]), to);
      vector[rows(to)] span = fmin(fmax(from, knot[k + 1]), to) - start;
      vector[rows(to)] slope = (W[ : , k + 1] - W[ : , k]) / (knot[k + 1] - knot[k]);
      for (g in 1 : rows(rule)) {
        vector[rows(to)] t = start + rule[g, 1] * span;
        vector[rows(to)] w = W[ : , k] + slope .* (fmin(fmax(t, knot[k]), knot[k + 1]) - knot[k]);
        total += rule[g, 2] * span .* exp(log_hazard(t, w, nu, fixed, m0, m1, eta));
      }
    }
    return total;
  }
  // W_i(t) for each pair of a subject i and a time t. W is 0 until the first knot.
  vector drift_at(array[] int subject, data vector t, data vector knot, matrix W) {
    vector[rows(t)] w = rep_vector(0, rows(t));
    for (k in 1 : (rows(knot) - 1)) {
      w += (W[subject, k + 1] - W[subject, k]) .* fmin(fmax((t - knot[k]) / (knot[k + 1] - knot[k]), 0), 1);
    }
    return w;
  }
  // Independent priors, with a row (df, location, scale) for each element: Student t, or normal if df is 0.
  real prior_lpdf(vector x, matrix a) {
    real total = 0;
    for (j in 1 : rows(x)) {
      total += a[j, 1] == 0 ? normal_lpdf(x[j] | a[j, 2], a[j, 3]) : student_t_lpdf(x[j] | a[j, 1], a[j, 2], a[j, 3]);
    }
    return total;
  }
}
data {
  int<lower=1> n;                          // subjects
  int<lower=1> N;                          // visits
  int<lower=0> p;                          // fixed effects
  int<lower=1, upper=2> q;                 // random effects: d_i(t) is 1, or (1, t)
  int<lower=0> n_omega;                    // covariates of the hazard
  int<lower=0, upper=2> n_eta;             // associations
  array[N] int<lower=1, upper=n> subject;  // whose visit it is
  vector[N] t;                             // its time; visits are sorted by subject and time
  vector[N] y;                             // the measurement
  matrix[n, p] X0;                         // the fixed effects' design at time 0 ...
  matrix[n, p] X1;                         // ... and its slope: x_i(t) = X0[i] + t X1[i]
  vector<lower=0>[n] entry;                // start of follow-up
  vector<lower=0>[n] T;                    // time of the event or of censoring
  vector<lower=0, upper=1>[n] event;       // 1 for an event, 0 if censored
  matrix[n, n_omega] C;                    // the covariates c_i
  matrix[2, n_eta] association;            // a 1 in row 1 if that eta multiplies the value, in row 2 if the slope
  vector[n_omega + n_eta] typical;         // a typical subject's covariates and associations
  real<lower=0> typical_time;              // a typical event time
  int<lower=1> n_nodes;                    // of the quadrature
  matrix[n_nodes, 2] rule;                 // its nodes on (0, 1), and their weights
  int<lower=1> K;                          // intervals of the drift
  vector<lower=0>[K + 1] knot;             // their ends, from 0 to the last exit or later
  int<lower=1, upper=n> who;               // a censored subject, whose survival is predicted ...
  int<lower=1> n_horizons;                 // ... at so many times ...
  vector<lower=0>[n_horizons] horizon;     // ... which lie this long after T[who]

  // Priors, in the form of prior_lpdf
  matrix[p, p] alpha_centring;             // the prior is on this times alpha: it can centre the covariates
  matrix[p, 3] alpha_prior;                // for the fixed effects
  matrix[n_omega, n_omega] omega_centring; // likewise for omega
  matrix[n_omega, 3] omega_prior;          // for the covariates' log hazard ratios
  matrix[n_eta, 3] eta_prior;              // for the associations
  matrix[1, 3] sigma_prior;                // for the errors' scale, cut at 0
  matrix[q, 3] sd_prior;                   // for the effects' scales, cut at 0
  real<lower=0> lkj_shape;                 // for their correlations
  matrix[1, 3] tau_prior;                  // for the drift, cut at 0
  matrix[2, 3] log_range_prior;            // for the logs of rho and r ...
  real<lower=0> least_rho;                 // ... with rho above this ...
  vector<lower=0>[2] r_bounds;             // ... and r between these
  real<lower=0, upper=1> most_share;       // the share is uniform up to this
  matrix[1, 3] log_nu_prior;               // for the log of the Weibull's shape
  matrix[1, 3] log_lambda_prior;           // for the log of its rate ...
  int<lower=0, upper=1> prior_on_level;    // ... or, if 1, for `level`
}
transformed data {
  if (max(append_row(T, T[who] + horizon)) > knot[K + 1] * (1 + 1e-9)) {
    reject("The knots must reach the last exit and the last horizon.");
  }
}
parameters {
  vector[p] alpha;
  vector[n_omega] omega;
  vector[n_eta] eta;
  real<lower=0> sigma;
  vector<lower=0>[q] sd_b;
  cholesky_factor_corr[q] L_corr;
  matrix[n, q] own; // each subject's intercept and slope, which mix better than b
  real<lower=0> tau;
  real<lower=least_rho> rho;
  matrix[n, K] shock; // the walk's steps, in units of their SD
  real<lower=0, upper=most_share> share;
  real<lower=r_bounds[1], upper=r_bounds[2]> r;
  real<lower=0> nu;
  real level; // a typical subject's log cumulative hazard, which mixes better than lambda
}
transformed parameters {
  matrix[n, q] b = own - block(append_col(X0 * alpha, X1 * alpha), 1, 1, n, q);
  vector[n] m0 = own[ : , 1];
  vector[n] m1 = q == 2 ? own[ : , q] : X1 * alpha;
  real log_lambda = level - nu * log(typical_time) - dot_product(typical, append_row(omega, eta));
  vector[n] fixed = log_lambda + C * omega;
  vector[2] eta_12 = association * eta; // with 0 for an association that the model lacks
  matrix[n, K + 1] W = rep_matrix(0, n, K + 1);
  for (k in 1 : K) {
    real decay = exp(-(knot[k + 1] - knot[k]) / rho);
    W[ : , k + 1] = decay * W[ : , k] + tau * sqrt(rho / 2 * (1 - square(decay))) * shock[ : , k];
  }
  vector[n] W_exit = drift_at(linspaced_int_array(n, 1, n), T, knot, W);
  vector[n] event_log_lik = event .* log_hazard(T, W_exit, nu, fixed, m0, m1, eta_12)
                            - cumulative_hazard(entry, T, rule, knot, W, nu, fixed, m0, m1, eta_12);
  // A Kalman filter: the mean, and the variance over sigma^2, of each error given the subject's earlier ones
  vector[N] z = y - m0[subject] - m1[subject] .* t - drift_at(subject, t, knot, W);
  vector[N] z_mean = rep_vector(0, N);
  vector[N] z_variance = rep_vector(1, N);
  for (j in 2 : N) {
    if (subject[j] == subject[j - 1]) {
      real carried = exp(-(t[j] - t[j - 1]) / r);
      real gain = 1 - (1 - share) / z_variance[j - 1];
      z_mean[j] = carried * (z_mean[j - 1] + gain * (z[j - 1] - z_mean[j - 1]));
      z_variance[j] = 1 - square(carried) * (share - gain * (1 - share));
    }
  }
}
model {
  matrix[q, q] L = diag_pre_multiply(sd_b, L_corr); // Sigma = L L'
  target += std_normal_lpdf(to_vector(mdivide_left_tri_low(L, b'))) - n * sum(log(diagonal(L))); // b_i ~ N(0, Sigma)
  to_vector(shock) ~ std_normal();
  target += normal_lpdf(z | z_mean, sigma * sqrt(z_variance));
  target += sum(event_log_lik);

  vector[p] centred_alpha = alpha_centring * alpha;
  vector[n_omega] centred_omega = omega_centring * omega;
  centred_alpha ~ prior(alpha_prior);
  centred_omega ~ prior(omega_prior);
  eta ~ prior(eta_prior);
  [sigma]' ~ prior(sigma_prior);
  sd_b ~ prior(sd_prior);
  [tau]' ~ prior(tau_prior);
  target += prior_lpdf(log([rho, r]') | log_range_prior) - log(rho) - log(r);
  L_corr ~ lkj_corr_cholesky(lkj_shape);
  [prior_on_level ? level : log_lambda]' ~ prior(log_lambda_prior);
  target += prior_lpdf([log(nu)]' | log_nu_prior) - log(nu);
}
generated quantities {
  matrix[q, q] corr_b = multiply_lower_tri_self_transpose(L_corr);
  // Each subject's log likelihood, given their effects and drift
  vector[n] log_lik = event_log_lik;
  for (j in 1 : N) {
    log_lik[subject[j]] += normal_lpdf(z[j] | z_mean[j], sigma * sqrt(z_variance[j]));
  }
  // S(T + horizon) / S(T) for the subject `who`. Its posterior mean is the dynamic prediction at the landmark T.
  vector[n_horizons] survival;
  for (h in 1 : n_horizons) {
    survival[h] = exp(-cumulative_hazard(T, T + horizon[h], rule, knot, W, nu, fixed, m0, m1, eta_12)[who]);
  }
}
