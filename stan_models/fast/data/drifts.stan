// Drifts; jmstan/inference/drift/stan_data.py builds these. Without a drift they are all empty.
// A cell is one subject's value at one knot. Cells run knot by knot, with the longest follow-up first, so the
// subjects at a knot are the first of those at the knot before. A path ends at the first knot past its subject's exit.
int<lower=0> n_drifts;
int<lower=0> n_knots; // after time 0
int<lower=0> n_cells;
int<lower=0> drift_rows; // n, or 0 without a drift
vector<lower=0>[n_knots] knot_gaps;
array[n_knots + 1] int knot_edges; // each knot's first cell
array[n_cells] int cell_subject;
array[n_cells] int cell_knot;
array[n_cells] int cell_next_knot; // n_knots + 1 where the path ends
array[n_cells] int cell_before; // any cell at the first knot
array[drift_rows * n_knots] int subject_cells; // column by column; n_cells + 1 after the path's end

array[n_markers] int<lower=0> drift_of;
array[n_drifts] int drift_marker;
array[n_drifts] int drift_at;
array[n_drifts] int drift_range_at; // 0 if it is fixed
vector[n_drifts] fixed_range;

// Sums over visits, weighted by the errors' inverse correlation. That depends on the transient's share and range, so
// there is a column for each of a few anchors, and the columns' weights are a polynomial in the two.
array[n_drifts, 2] int transient_at; // share and range; 0 without a transient
array[n_drifts] vector[2] transient_centre; // of the box in log(1 - share) and log(range)
array[n_drifts] vector[2] transient_radius;
int<lower=1> n_anchors;
int<lower=1> n_degrees;
array[n_drifts] matrix[1 + n_anchors, n_degrees * n_degrees] anchor_polynomials; // first, half the log determinant
// With H the loadings on the path, as in whitening.stan:
array[n_drifts] matrix[n_cells, n_anchors] HH_diagonal;
array[n_drifts] matrix[n_cells, n_anchors] HH_before;
array[q] matrix[n_cells, n_anchors] HZ;
array[q, q] matrix[drift_rows, n_anchors] ZZ;
// In these, each of e and X's columns has the anchors side by side.
int<lower=1> n_score_columns;
array[n_drifts] matrix[n_cells, n_score_columns] H_scores;
array[q] matrix[drift_rows, n_score_columns] Z_scores;
array[n_drifts] matrix[1 + max_p, n_score_columns] pooled_scores;
// Correlated errors also tie cells that are not neighbours, though weakly.
array[n_drifts] int<lower=0> n_far;
int<lower=1> max_far;
array[n_drifts, 2, max_far] int far_cells;
array[n_drifts] matrix[max_far, n_anchors] HH_far;

// A marker that sends its visits reads the path between two cells.
array[n_drifts, 2, max_N] int visit_cells;
array[n_drifts, 2] vector[max_N] visit_loadings;

// Each cause's terms in a path, each eta times a few products loading * path[cell].
// An integral reads the path's running area instead.
array[n_predictors] int<lower=0> n_path_terms;
int<lower=1> max_path_terms;
int<lower=1> max_path_edges;
int<lower=1> max_path_products;
int<lower=1> max_path_M;
array[n_predictors, max_path_terms] int path_eta_at;
array[n_predictors, max_path_terms] int path_drift;
array[n_predictors, max_path_terms] int<lower=0, upper=1> path_is_area;
array[n_predictors, max_path_edges] int path_edges; // the products before each term
array[n_predictors, max_path_products, max_path_M] int path_cells;
array[n_predictors, max_path_products] vector[max_path_M] path_loadings;
vector[n_knots] knot_areas; // under the triangle that is 1 at a knot and 0 at its neighbours

// From the warm-up, as for the effects in whitening.stan
vector[n_drifts * n_cells] path_scale;
matrix[n_drifts * n_cells, n_mean_directions] path_mean_loadings;
matrix[n_drifts * n_cells, n_log_sd_directions] path_log_sd_loadings;
