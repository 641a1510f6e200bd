// From the pilot: a weighted Gaussian stand-in for each marker, as sums over each subject's visits.
// e is the residual from the pilot's alpha. For a Gaussian linear marker the stand-in is the likelihood.
array[n_markers] vector[max_p] pilot_alpha;
array[q, q] matrix[n, 2] precision_sums; // Z'Z, and the weight of the prior's precision under t effects
array[q] matrix[n, 1 + max_p] pull_sums; // Z'e and Z'X
array[n_markers] matrix[max_p, max_p] XX;
array[n_markers] vector[max_p] Xe;
vector[n_markers] ee;
int<lower=0, upper=1> all_gaussian; // the stand-ins and the effects' law are exact

// From the warm-up: a map that takes out what the stand-in misses; see jmstan/inference/whitening.py.
vector[n_free] location;
matrix[n_free, n_free] scale;
array[q] vector[n] shift;
array[q] vector[n] stretch;
array[q] matrix[n, n_free] shear;
int<lower=0, upper=1> swells;
array[q] matrix[swells ? n : 1, n_free] swell;
