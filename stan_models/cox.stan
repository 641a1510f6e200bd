// The Gaussian joint model with Cox's baseline as a counting process under a gamma-process prior, as in
// Murawska, Rizopoulos and Lesaffre (J. Probab. Stat. 2012, 194194). The symbols are those of gaussian.stan.
//
//   y_ij   = m_i(t_ij) + z_ij,    m_i(t) = x_i(t)'alpha + d_i(t)'b_i
//   dN_i(s_k) ~ Poisson(at_risk_i(s_k) dLambda_k exp(c_i'omega + eta_1 m_i(s_k) + eta_2 m_i'(s_k)))
//   dLambda_k ~ Gamma(c dLambda*_k, c)    independently, at each distinct event time s_k
//   b_i    ~ N(0, Sigma),         z_ij ~ N(0, sigma^2)
//
// A gradient costs subjects times event times, so this suits hundreds of subjects, not thousands.
functions {
  // log(h_i(t_i) / h0(t_i)) for every subject. `fixed` is c_i'omega, and m_i(t) = m0_i + m1_i t.
  vector log_relative_hazard(vector t, vector fixed, vector m0, vector m1, vector eta) {
    return fixed + eta[1] * (m0 + m1 .* t) + eta[2] * m1;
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
  int<lower=1> K;                          // distinct event times
  vector<lower=0>[K] s;                    // those times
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
  real<lower=0> c;                         // the gamma process's confidence
  vector<lower=0>[K] dLambda_star;         // its mean increments: those of dLambda ...
  int<lower=0, upper=1> prior_on_level;    // ... or, if 1, of exp(level)
}
transformed data {
  array[K] vector[n] at_risk;
  array[K] vector[n] dN;
  for (k in 1 : K) {
    for (i in 1 : n) {
      at_risk[k, i] = entry[i] < s[k] && s[k] <= T[i];
      dN[k, i] = event[i] * (T[i] == s[k]);
    }
  }
  if (max(horizon) > max(T) - T[who]) {
    reject("The horizon passes the end of follow-up, where Cox's baseline is unknown. Shorten it.");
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
  vector[K] level; // a typical subject's log increments, which mix better than dLambda
}
transformed parameters {
  matrix[n, q] b = own - block(append_col(X0 * alpha, X1 * alpha), 1, 1, n, q);
  vector[n] m0 = own[ : , 1];
  vector[n] m1 = q == 2 ? own[ : , q] : X1 * alpha;
  vector[K] log_dLambda = level - dot_product(typical, append_row(omega, eta));
  vector[n] fixed = C * omega;
  vector[2] eta_12 = association * eta; // with 0 for an association that the model lacks
  vector[n] event_log_lik = rep_vector(0, n);
  for (k in 1 : K) {
    vector[n] log_mean = log_dLambda[k] + log_relative_hazard(rep_vector(s[k], n), fixed, m0, m1, eta_12);
    event_log_lik += dN[k] .* log_mean - exp(at_risk[k] .* log_mean) .* at_risk[k]; // the inner 0 averts overflow
  }
}
model {
  matrix[q, q] L = diag_pre_multiply(sd_b, L_corr); // Sigma = L L'
  target += std_normal_lpdf(to_vector(mdivide_left_tri_low(L, b'))) - n * sum(log(diagonal(L))); // b_i ~ N(0, Sigma)
  y ~ normal(m0[subject] + m1[subject] .* t, sigma);
  target += sum(event_log_lik);

  vector[p] centred_alpha = alpha_centring * alpha;
  vector[n_omega] centred_omega = omega_centring * omega;
  centred_alpha ~ prior(alpha_prior);
  centred_omega ~ prior(omega_prior);
  eta ~ prior(eta_prior);
  [sigma]' ~ prior(sigma_prior);
  sd_b ~ prior(sd_prior);
  L_corr ~ lkj_corr_cholesky(lkj_shape);
  vector[K] log_increment = prior_on_level ? level : log_dLambda;
  target += gamma_lpdf(exp(log_increment) | c * dLambda_star, c) + sum(log_increment); // with the Jacobian
}
generated quantities {
  matrix[q, q] corr_b = multiply_lower_tri_self_transpose(L_corr);
  // Each subject's log likelihood, given their effects
  vector[n] log_lik = event_log_lik;
  for (j in 1 : N) {
    log_lik[subject[j]] += normal_lpdf(y[j] | m0[subject[j]] + m1[subject[j]] * t[j], sigma);
  }
  // S(T + horizon) / S(T) for the subject `who`. Its posterior mean is the dynamic prediction at the landmark T.
  vector[n_horizons] survival = rep_vector(1, n_horizons);
  for (k in 1 : K) {
    vector[n] log_risk = log_relative_hazard(rep_vector(s[k], n), fixed, m0, m1, eta_12);
    for (h in 1 : n_horizons) {
      if (T[who] < s[k] && s[k] <= T[who] + horizon[h]) {
        survival[h] *= exp(-exp(log_dLambda[k] + log_risk[who]));
      }
    }
  }
}
