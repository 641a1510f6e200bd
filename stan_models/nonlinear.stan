// The nonlinear joint model of Murawska, Rizopoulos and Lesaffre (J. Probab. Stat. 2012, 194194), with a Weibull
// baseline. The marker is measured before follow-up, on a clock u of its own.
//
//   y_ij   = exp(phi_i1) + exp(phi_i2) exp(-exp(phi_i3) u_ij) + e_ij      asymptote, initial excess, rate
//   phi_i  = beta'x_i + a_i,    a_i ~ N(0, D),    e_ij ~ N(0, sigma^2)
//   h_i(t) = lambda nu t^(nu - 1) exp(c_i'omega + gamma'phi_i)            the paper has no c_i
functions {
  // The curve at each visit.
  vector f(vector u, matrix phi, array[] int subject) {
    return exp(phi[ : , 1])[subject] + exp(phi[ : , 2])[subject] .* exp(-exp(phi[ : , 3])[subject] .* u);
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
  int<lower=1> p;                          // fixed effects of each phi
  int<lower=0> n_omega;                    // covariates of the hazard
  int<lower=0, upper=3> n_gamma;           // associations
  array[N] int<lower=1, upper=n> subject;  // whose visit it is
  vector[N] u;                             // its time
  vector[N] y;                             // the measurement
  matrix[n, p] X;                          // the covariates x_i, with the intercept
  vector<lower=0>[n] entry;                // start of follow-up
  vector<lower=0>[n] T;                    // time of the event or of censoring
  vector<lower=0, upper=1>[n] event;       // 1 for an event, 0 if censored
  matrix[n, n_omega] C;                    // the covariates c_i
  matrix[3, n_gamma] association;          // a 1 in the row of the phi that each gamma multiplies
  vector[n_omega + n_gamma] typical;       // a typical subject's covariates and associations
  real<lower=0> typical_time;              // a typical event time
  int<lower=1, upper=n> who;               // a censored subject, whose survival is predicted ...
  int<lower=1> n_horizons;                 // ... at so many times ...
  vector<lower=0>[n_horizons] horizon;     // ... which lie this long after T[who]

  // Priors, in the form of prior_lpdf
  matrix[3 * p, 3 * p] beta_centring;      // the prior is on this times beta's columns: it can centre the covariates
  matrix[3 * p, 3] beta_prior;             // for the fixed effects
  matrix[n_omega, n_omega] omega_centring; // likewise for omega
  matrix[n_omega, 3] omega_prior;          // for the covariates' log hazard ratios
  matrix[n_gamma, 3] gamma_prior;          // for the associations
  matrix[1, 3] log_nu_prior;               // for the log of the Weibull's shape
  int<lower=0, upper=1> paper_priors;      // 1 for the paper's priors on sigma, D and lambda; 0 for those below
  matrix[1, 3] sigma_prior;                // for the errors' SD, cut at 0
  matrix[3, 3] sd_prior;                   // for the effects' SDs, cut at 0
  real<lower=0> lkj_shape;                 // for their correlations
  matrix[1, 3] log_lambda_prior;           // for the log of the Weibull's rate ...
  int<lower=0, upper=1> prior_on_level;    // ... or, if 1, for `level`
}
parameters {
  matrix[p, 3] beta;
  vector[n_omega] omega;
  vector[n_gamma] gamma;
  real<lower=0> sigma;
  vector<lower=0>[3] sd_a;
  cholesky_factor_corr[3] L_corr;
  matrix[n, 3] phi;
  real<lower=0> nu;
  real level; // a typical subject's log cumulative hazard, which mixes better than lambda
}
transformed parameters {
  matrix[3, 3] D = multiply_lower_tri_self_transpose(diag_pre_multiply(sd_a, L_corr));
  real log_lambda = level - nu * log(typical_time) - dot_product(typical, append_row(omega, gamma));
  vector[n] log_rate = log_lambda + C * omega + phi * (association * gamma); // H_i(t) = exp(log_rate_i) t^nu
  vector[n] event_log_lik = event .* (log_rate + log(nu) + (nu - 1) * log(T))
                            - exp(log_rate) .* (T .^ nu - entry .^ nu);
}
model {
  matrix[3, 3] L = diag_pre_multiply(sd_a, L_corr); // D = L L'
  matrix[n, 3] a = phi - X * beta;
  target += std_normal_lpdf(to_vector(mdivide_left_tri_low(L, a'))) - n * sum(log(diagonal(L))); // a_i ~ N(0, D)
  y ~ normal(f(u, phi, subject), sigma);
  target += sum(event_log_lik);

  vector[3 * p] centred_beta = beta_centring * to_vector(beta);
  vector[n_omega] centred_omega = omega_centring * omega;
  centred_beta ~ prior(beta_prior);
  centred_omega ~ prior(omega_prior);
  gamma ~ prior(gamma_prior);
  target += prior_lpdf([log(nu)]' | log_nu_prior) - log(nu);
  if (paper_priors) {
    // Each with the Jacobian from the parameters above; lkj(1) is that from L_corr to the correlations.
    target += inv_gamma_lpdf(square(sigma) | 0.001, 0.001) + log(sigma);
    target += gamma_lpdf(exp(log_lambda) | 0.001, 0.001) + log_lambda;
    target += inv_wishart_lpdf(D | 3, identity_matrix(3)) + 3 * sum(log(sd_a)) + lkj_corr_cholesky_lpdf(L_corr | 1);
  } else {
    [sigma]' ~ prior(sigma_prior);
    [prior_on_level ? level : log_lambda]' ~ prior(log_lambda_prior);
    sd_a ~ prior(sd_prior);
    L_corr ~ lkj_corr_cholesky(lkj_shape);
  }
}
generated quantities {
  matrix[3, 3] corr_a = multiply_lower_tri_self_transpose(L_corr);
  // Each subject's log likelihood, given their effects
  vector[n] log_lik = event_log_lik;
  {
    vector[N] m = f(u, phi, subject);
    for (j in 1 : N) {
      log_lik[subject[j]] += normal_lpdf(y[j] | m[j], sigma);
    }
  }
  // S(T + horizon) / S(T) for the subject `who`. Its posterior mean is the dynamic prediction at the landmark T.
  vector[n_horizons] survival = exp(-exp(log_rate[who]) * ((T[who] + horizon) .^ nu - T[who] ^ nu));
}
