// Hazards, one for each cause. Each is evaluated at its event times, then at its quadrature nodes, and last at
// those of any copies (entry.stan).
// An association that stands inside a function is a predictor too, at the same points, with a baseline of zero. It
// comes just before its cause. Arrays are padded to the largest predictor.
int<lower=1> n_predictors;
array[n_predictors] int<lower=0> n_events;
array[n_predictors] int<lower=0> M; // points
int<lower=1> max_M;
array[n_predictors, max_M] int point_subject;
array[n_predictors] vector[max_M] weight;
array[n_predictors, n_copies + 1] int copy_edges; // each copy's first among the copies' nodes

// Events that are only known to lie in an interval. Its nodes follow those of follow-up, and have no `weight`.
array[n_predictors] int<lower=0> n_intervals;
array[n_predictors] int<lower=0> interval_width; // the most nodes in one
int<lower=1> max_interval_nodes;
array[n_predictors, max_interval_nodes] int interval_point; // the first node of each, then the second...
array[n_predictors] vector[max_interval_nodes] interval_weight;

// log h0(t) = basis(t) . coefficients, with one set of coefficients for each stratum
array[n_predictors] int baseline; // see functions/baselines.stan
array[n_predictors] int<lower=1> n_strata;
array[n_predictors] int<lower=1> n_basis;
int<lower=1> max_strata;
int<lower=1> max_basis;
array[n_predictors] matrix[max_M, max_basis] basis;
int<lower=1> max_stratified_M; // 1 without strata
array[n_predictors, max_stratified_M] int stratum;
array[n_predictors, max_basis, max_strata] int baseline_at;

// c'omega + eta * (x'alpha + d'b), multiplied out. Terms that are constant in time are held by subject,
// and the others by point. A column's coefficient is a product of two entries of theta: omega * 1, or eta * alpha.
int<lower=1> max_constant;
array[n_predictors] matrix[n + n_copies, max_constant] constant_columns;
array[n_predictors, 2, max_constant] int constant_at;
int<lower=1> max_varying;
array[n_predictors] matrix[max_M, max_varying] varying_columns;
array[n_predictors, 2, max_varying] int varying_at;

// A loading multiplies eta * b.
array[n_predictors] int<lower=0> n_constant_loadings;
int<lower=1> max_constant_loadings;
array[n_predictors, max_constant_loadings] vector[n + n_copies] constant_loadings;
array[n_predictors, max_constant_loadings] int constant_eta_at;
array[n_predictors, max_constant_loadings] int constant_effect;
array[n_predictors] int<lower=0> n_varying_loadings;
int<lower=1> max_varying_loadings;
array[n_predictors, max_varying_loadings] vector[max_M] varying_loadings;
array[n_predictors, max_varying_loadings] int varying_eta_at;
array[n_predictors, max_varying_loadings] int varying_effect;

// Terms eta * weight * curve(time); an integral of a curve is several.
array[n_predictors] int<lower=0> n_curve_terms;
int<lower=1> max_curve_terms;
int<lower=1> max_curve_M; // 1 without such terms
array[n_predictors, max_curve_terms] vector[max_curve_M] curve_times;
array[n_predictors, max_curve_terms] vector[max_curve_M] curve_weights;
array[n_predictors, max_curve_terms] int curve_eta_at;
array[n_predictors, max_curve_terms] int curve_which;

// Terms multiplier * eta'f(association), with f's columns as sums of pieces; see fast/pieces.stan.
array[n_predictors] int<lower=0> n_functions; // of a cause
array[n_predictors] int<lower=0> n_runs; // of an association's pieces; 0 for a cause
int<lower=1> max_runs;
int<lower=1> max_run_edges;
int<lower=1> max_pieces;
int<lower=1> max_function_columns;
int<lower=1> max_multiplier_M;
array[n_predictors] int<lower=0> function_curve; // the number in curves.stan of any function inside the pieces
array[n_predictors] int<lower=0, upper=1> function_has_multiplier;
array[n_predictors] vector[max_multiplier_M] function_multiplier;
array[n_predictors, max_function_columns] int function_eta_at;
array[n_predictors] matrix[max_pieces, max_function_columns] piece_mixing;
array[n_predictors] vector[max_pieces] piece_knots;
array[n_predictors, max_run_edges] int run_edges;
array[n_predictors, max_runs] int run_power;
array[n_predictors, max_runs] int<lower=0, upper=1> run_is_hinge;

// The Cox model's jumps and risk sets; jmstan/components/baselines/cox.py explains them.
array[n_predictors] int<lower=0> n_jumps; // 0 for any other baseline
array[n_predictors] int<lower=0> n_entries;
array[n_predictors] int<lower=0> n_span_nodes;
int<lower=1> max_jumps;
int<lower=1> max_entries;
int<lower=1> max_span_nodes;
array[n_predictors, max_span_nodes, max_entries] int entry_point;
array[n_predictors, max_span_nodes, max_span_nodes] vector[max_entries] entry_polynomial; // by power, then node
array[n_predictors, max_jumps] int risk_upto;
array[n_predictors, max_span_nodes] vector[max_jumps] jump_powers;
array[n_predictors] vector[max_jumps] jump_shape; // the prior's shape plus the number of events
vector<lower=0>[n_predictors] jump_rate;
