// From the pilot: a weighted Gaussian approximation to each marker, as sums over each subject's visits.
// e is the residual from the pilot's alpha. For a Gaussian linear marker the approximation is the likelihood.
// A drifting marker's sums are zero here, and stand in drifts.stan.
array[n_markers] vector[max_p] pilot_alpha;
array[q, q] matrix[n, 2] precision_sums; // Z'Z, and the weight of the prior's precision under t effects
array[q] matrix[n, 1 + max_p] score_sums; // Z'e and Z'X
array[n_markers] matrix[max_p, max_p] XX;
array[n_markers] vector[max_p] Xe;
vector[n_markers] ee;
int<lower=0, upper=1> all_gaussian; // the approximations are exact, and the effects Gaussian

// From the warm-up: a map that takes out what the approximation misses; see jmstan/inference/nuts/whitening.py.
vector[n_free] location;
matrix[n_free, n_free] scale;
array[q] vector[n] effect_scale;
// The effects' conditional means and log SDs follow a few directions of u. The means' intercepts go with a constant 1.
int<lower=1> n_mean_directions;
matrix[n_mean_directions, 1 + n_free] mean_directions;
array[q] matrix[n, n_mean_directions] mean_loadings;
int<lower=0, upper=1> has_log_sd;
int<lower=1> n_log_sd_directions;
matrix[n_log_sd_directions, n_free] log_sd_directions;
array[q] matrix[n, n_log_sd_directions] log_sd_loadings;
