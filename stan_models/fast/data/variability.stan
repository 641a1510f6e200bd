// Markers whose sigma has a formula; jmstan/inference/nuts/variability.py builds these. Without any they are empty.
// Each such formula is one more marker, with the family 0, and the X and Z of its marker's visits if those are sent.
array[n_markers] int<lower=0> log_sigma_of;
int<lower=0, upper=q> q_trajectories; // the effects before those of log sigmas
int<lower=0> sigma_rows; // n, or 0
array[n_markers] matrix[sigma_rows, max_p] mean_X; // of a log sigma, over each subject's visits
array[q] vector[sigma_rows] mean_Z;
array[n_markers] vector[sigma_rows] pilot_log_sigma; // a marker's sums in whitening.stan are weighted by it
// If the errors are Gaussian and sigma is constant within subjects, these complete the marker's sums.
int<lower=1> n_square_sums; // (1 + max_p)^2
array[n_markers] vector[sigma_rows] visit_counts;
array[n_markers] matrix[sigma_rows, n_square_sums] square_sums; // [e X]'[e X]
