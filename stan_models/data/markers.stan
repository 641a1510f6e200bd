// Markers. Arrays are padded with zeros to the largest marker.
int<lower=1> n_markers;
array[n_markers] int family; // see functions/families.stan
array[n_markers] int<lower=0> spread_at; // sigma, or the negative binomial's dispersion
array[n_markers] int<lower=0> df_at;
array[n_markers] int<lower=0, upper=1> has_sigma;
array[n_markers] int first_effect;
array[n_markers] int last_effect;
array[q] int marker_of;
int<lower=1> max_p; // fixed coefficients
array[n_markers, max_p] int alpha_at;

// Visits: observed values first, then those censored from below, then from above.
// A Gaussian linear marker sends none, as its sums in data/whitening.stan are sufficient.
array[n_markers] int<lower=0, upper=1> uses_sums;
array[n_markers] int<lower=0> N;
array[n_markers] int<lower=0> n_observed;
array[n_markers] int<lower=0> n_below;
int<lower=1> max_N;
array[n_markers, max_N] int visit_subject;
array[n_markers] vector[max_N] y;
array[n_markers] matrix[max_N, max_p] X;
array[q] vector[max_N] Z;
array[n_markers] vector[n] visits_of_subject;
array[n_markers, n + 1] int visit_edges;
int<lower=1> max_counts;
array[n_markers, max_counts] int counts;
array[n_markers, max_counts] int trials;

// Curves. For a curve, the first column of X holds the visit times.
array[n_markers] int<lower=0> curve_of; // its number in functions/curves.stan
int<lower=1> max_phi;
int<lower=0> n_phi;
array[max_phi] int phi_first_effect;
array[max_phi] int phi_last_effect;
array[max_phi, max_p] int phi_beta_at;
array[max_phi] matrix[n_phi ? n : 1, max_p] phi_X;
array[q] vector[n_phi ? n : 1] phi_Z;
