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
array[q] vector[n] stretch;
// The effects follow only a few directions of u. The shear holds the shift too, as the term of a constant 1.
int<lower=1> n_shears;
matrix[n_shears, 1 + n_free] shear_directions;
array[q] matrix[n, n_shears] shear;
int<lower=0, upper=1> swells;
int<lower=1> n_swells;
matrix[n_swells, n_free] swell_directions;
array[q] matrix[n, n_swells] swell;
