// Delayed entry; jmstan/model/entry.py has the rule. A subject who enters late has several copies, whose effects are
// fixed standard scores. The hazards follow them, as further subjects, from the origin to that entry.
int<lower=0> n_late;
vector[n_late] stands_for; // in a large cohort they are a weighted sample
int<lower=0> n_each; // copies of one subject. The first of all subjects come first
array[n + n_copies] int original; // the subject that each is, or copies
matrix[n_late, n_each] copy_weights;
vector[n_late] chance_beyond; // of entry, with scores that the copies don't reach
array[q] vector[n_copies] copy_scores;
int<lower=0> n_stretch_powers; // 0 for Gaussian effects
matrix[n_copies, n_stretch_powers] copy_stretch; // the log of what makes t scores, as a polynomial in 1 / df

// The copies' paths have cells as in drifts.stan, which follow the subjects' own.
int<lower=0> n_copy_cells;
int<lower=0> n_copy_knots;
array[n_copy_knots + 1] int copy_knot_edges;
array[n_copy_cells] int copy_cell_knot;
array[n_drifts] vector[n_copy_cells] copy_path_scores;
