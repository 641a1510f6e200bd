// The robust joint model of Asar, Fournier and Dantan (arXiv 1905.00816), with its mixing weights written out.
// The switches t_effects and t_errors choose between N-t, t-N and t-t.
//
//   y_ij   = m_i(t_ij) + z_ij,    m_i(t) = x_i(t)'alpha + d_i(t)'b_i
//   h_i(t) = lambda nu t^(nu - 1) exp(c_i'omega + eta_1 m_i(t) + eta_2 m_i'(t))
//   b_i    ~ N(0, V_i Sigma),     V_i  ~ InvGamma(phi / 2, phi / 2),      so b_i is t with phi df
//   z_ij   ~ N(0, W_ij sigma^2),  W_ij ~ InvGamma(delta / 2, delta / 2),  so z_ij is t with delta df
functions {
  // log h_i(t_i) for every subject. `fixed` is log(lambda) + c_i'omega, and m_i(t) = m0_i + m1_i t.
  vector log_hazard(vector t, real nu, vector fixed, vector m0, vector m1, vector eta) {
    return fixed + log(nu) + (nu - 1) * log(t) + eta[1] * (m0 + m1 .* t) + eta[2] * m1;
  }
  vector cumulative_hazard(vector from, vector to, matrix rule, real nu, vector fixed, vector m0, vector m1,
                           vector eta) {
    vector[rows(to)] total = rep_vector(0, rows(to));
    for (g in 1 : rows(rule)) {
      total += rule[g, 2] * exp(log_hazard(from + rule[g, 1] * (to - from), nu, fixed, m0, m1, eta));
    }
    return (to - from) .* total;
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
  vector[N] t;                             // its time
  vector[N] y;                             // the measurement
  matrix[n, p] X0;                         // the fixed effects' design at time 0 ...
  matrix[n, p] X1;                         // ... and its slope: x_i(t) = X0[i] + t X1[i]
  vector<lower=0>[n] entry;                // start of follow-up
  vector<lower=0>[n] T;                    // time of the event or of censoring
  vector<lower=0, upper=1>[n] event;       // 1 for an event, 0 if censored
  matrix[n, n_omega] C;                    // the covariates c_i
  matrix[2, n_eta] association;            // a 1 in row 1 if that eta multiplies the value, in row 2 if the slope
  vector[n_omega + n_eta] typical;         // a typical subject's covariates and associations
  int<lower=0, upper=1> t_effects;         // 1 for t effects, 0 for Gaussian: V = 1
  int<lower=0, upper=1> t_errors;          // 1 for t errors, 0 for Gaussian: W = 1
  real<lower=0> typical_time;              // a typical event time
  int<lower=1> n_nodes;                    // of the quadrature
  matrix[n_nodes, 2] rule;                 // its nodes on (0, 1), and their weights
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
  matrix[1, 3] log_nu_prior;               // for the log of the Weibull's shape
  matrix[1, 3] log_lambda_prior;           // for the log of its rate ...
  int<lower=0, upper=1> prior_on_level;    // ... or, if 1, for `level`
  vector[4] phi_prior;                     // a gamma's (shape, rate) and its (lower, upper) bounds; uniform if (1, 0)
  vector[4] delta_prior;                   // likewise
}
parameters {
  vector[p] alpha;
  vector[n_omega] omega;
  vector[n_eta] eta;
  real<lower=0> sigma;
  vector<lower=0>[q] sd_b;
  cholesky_factor_corr[q] L_corr;
  matrix[n, q] own; // each subject's intercept and slope, which mix better than b
  real<lower=0> nu;
  real level; // a typical subject's log cumulative hazard, which mixes better than lambda
  vector<lower=phi_prior[3], upper=phi_prior[4]>[t_effects] phi;
  vector<lower=delta_prior[3], upper=delta_prior[4]>[t_errors] delta;
  // The weights' logs in units of their rough SD, sqrt(2 / df), so that a large df makes no funnel
  vector[t_effects * n] scaled_log_V;
  vector[t_errors * N] scaled_log_W;
}
transformed parameters {
  vector[n] V = t_effects ? exp(sqrt(2 / phi[1]) * scaled_log_V) : ones_vector(n);
  vector[N] W = t_errors ? exp(sqrt(2 / delta[1]) * scaled_log_W) : ones_vector(N);
  matrix[n, q] b = own - block(append_col(X0 * alpha, X1 * alpha), 1, 1, n, q);
  vector[n] m0 = own[ : , 1];
  vector[n] m1 = q == 2 ? own[ : , q] : X1 * alpha;
  real log_lambda = level - nu * log(typical_time) - dot_product(typical, append_row(omega, eta));
  vector[n] fixed = log_lambda + C * omega;
  vector[2] eta_12 = association * eta; // with 0 for an association that the model lacks
  vector[n] event_log_lik = event .* log_hazard(T, nu, fixed, m0, m1, eta_12)
                            - cumulative_hazard(entry, T, rule, nu, fixed, m0, m1, eta_12);
}
model {
  matrix[q, q] L = diag_pre_multiply(sd_b, L_corr); // Sigma = L L'
  target += std_normal_lpdf(to_vector(mdivide_left_tri_low(L, (b ./ rep_matrix(sqrt(V), q))')))
            - n * sum(log(diagonal(L))) - q / 2.0 * sum(log(V)); // b_i ~ N(0, V_i Sigma)
  y ~ normal(m0[subject] + m1[subject] .* t, sigma * sqrt(W));
  target += sum(event_log_lik);
  if (t_effects) {
    V ~ inv_gamma(phi[1] / 2, phi[1] / 2);
    target += sum(log(V)) - n / 2.0 * log(phi[1]); // the Jacobian
    target += (phi_prior[1] - 1) * log(phi[1]) - phi_prior[2] * phi[1];
  }
  if (t_errors) {
    W ~ inv_gamma(delta[1] / 2, delta[1] / 2);
    target += sum(log(W)) - N / 2.0 * log(delta[1]); // the Jacobian
    target += (delta_prior[1] - 1) * log(delta[1]) - delta_prior[2] * delta[1];
  }

  vector[p] centred_alpha = alpha_centring * alpha;
  vector[n_omega] centred_omega = omega_centring * omega;
  centred_alpha ~ prior(alpha_prior);
  centred_omega ~ prior(omega_prior);
  eta ~ prior(eta_prior);
  [sigma]' ~ prior(sigma_prior);
  sd_b ~ prior(sd_prior);
  L_corr ~ lkj_corr_cholesky(lkj_shape);
  [prior_on_level ? level : log_lambda]' ~ prior(log_lambda_prior);
  target += prior_lpdf([log(nu)]' | log_nu_prior) - log(nu);
}
generated quantities {
  matrix[q, q] corr_b = multiply_lower_tri_self_transpose(L_corr);
  // Each subject's log likelihood, given their effects, with W integrated out
  vector[n] log_lik = event_log_lik;
  for (j in 1 : N) {
    real m = m0[subject[j]] + m1[subject[j]] * t[j];
    log_lik[subject[j]] += t_errors ? student_t_lpdf(y[j] | delta[1], m, sigma) : normal_lpdf(y[j] | m, sigma);
  }
  // S(T + horizon) / S(T) for the subject `who`. Its posterior mean is the dynamic prediction at the landmark T.
  vector[n_horizons] survival;
  for (h in 1 : n_horizons) {
    survival[h] = exp(-cumulative_hazard(T, T + horizon[h], rule, nu, fixed, m0, m1, eta_12)[who]);
  }
}
