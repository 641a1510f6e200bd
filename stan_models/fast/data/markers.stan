// Markers. Arrays are padded to the largest marker.
int<lower=1> n_markers;
array[n_markers] int family; // see functions/families.stan
array[n_markers] int<lower=0> n_family_parameters;
int<lower=1> max_family_parameters;
array[n_markers, max_family_parameters] int<lower=1> family_at; // such as sigma and df, or cut points
array[n_markers] int<lower=0> sigma_at; // 0 for a family without one
array[n_markers] int first_effect;
array[n_markers] int last_effect;
array[q] int marker_of;
int<lower=1> max_p; // fixed coefficients
array[n_markers, max_p] int<lower=1> alpha_at;

// Visits: observed values first, then those censored at a detection limit.
// A Gaussian linear marker sends none, as its sums in whitening.stan are sufficient.
array[n_markers] int<lower=0, upper=1> uses_sums;
array[n_markers] int<lower=0> n_visits;
array[n_markers] int<lower=0> N; // those sent
int<lower=1> max_N;
array[n_markers, max_N] int visit_subject;
array[n_markers] vector[max_N] y;
array[n_markers] matrix[max_N, max_p] X;
array[q] vector[max_N] Z;
array[n_markers, n + 1] int visit_edges;
array[n_markers] int<lower=0> n_censored;
int<lower=1> max_censored;
array[n_markers] vector[max_censored] side; // 1 if the truth lies below the limit, -1 if above
array[n_markers] int<lower=0> n_counts; // N for a discrete family, else 0
int<lower=1> max_counts;
array[n_markers, max_counts] int counts;
array[n_markers] vector[max_counts] trials;

// Curves. For a curve, the first column of X holds the visit times.
array[n_markers] int<lower=0> curve_of; // its number in curves.stan
int<lower=0> n_phi;
int<lower=1> max_phi;
int<lower=1> phi_rows; // n, or 1 without curves
array[max_phi] int phi_first_effect;
array[max_phi] int phi_last_effect;
array[max_phi, max_p] int<lower=1> phi_beta_at;
array[max_phi] matrix[phi_rows, max_p] phi_X;
array[q] vector[phi_rows] phi_Z;
