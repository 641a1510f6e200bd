// Hazards, one for each cause. Each is evaluated at its event times, and then at its quadrature nodes.
// Arrays are padded to the largest cause.
int<lower=1> n_causes;
array[n_causes] int<lower=0> n_events;
array[n_causes] int<lower=0> M; // points
int<lower=1> max_M;
array[n_causes, max_M] int point_subject;
array[n_causes] vector[max_M] weight;

// log h0(t) = basis(t) . coefficients, with one set of coefficients for each stratum
array[n_causes] int baseline; // see functions/hazard.stan
array[n_causes] int<lower=1> n_strata;
array[n_causes] int<lower=1> n_basis;
int<lower=1> max_strata;
int<lower=1> max_basis;
array[n_causes] matrix[max_M, max_basis] basis;
array[n_causes, max_strata > 1 ? max_M : 1] int stratum;
array[n_causes, max_basis, max_strata] int baseline_at;

// c'omega + eta * (x'alpha + d'b), multiplied out. Terms that are steady over time are held by subject,
// and the others by point. A column's coefficient is a product of two entries of theta: omega * 1, or eta * alpha.
int<lower=1> max_steady;
array[n_causes] matrix[n, max_steady] steady_columns;
array[n_causes, 2, max_steady] int steady_at;
int<lower=1> max_timed;
array[n_causes] matrix[max_M, max_timed] timed_columns;
array[n_causes, 2, max_timed] int timed_at;

// A loading multiplies eta * b.
array[n_causes] int<lower=0> n_steady_loadings;
int<lower=1> max_steady_loadings;
array[n_causes, max_steady_loadings] vector[n] steady_loadings;
array[n_causes, max_steady_loadings] int steady_eta_at;
array[n_causes, max_steady_loadings] int steady_effect;
array[n_causes] int<lower=0> n_timed_loadings;
int<lower=1> max_timed_loadings;
array[n_causes, max_timed_loadings] vector[max_M] timed_loadings;
array[n_causes, max_timed_loadings] int timed_eta_at;
array[n_causes, max_timed_loadings] int timed_effect;

// Terms eta * weight * curve(time); an integral of a curve is several.
array[n_causes] int<lower=0> n_curve_terms;
int<lower=1> max_curve_terms;
array[n_causes, max_curve_terms] vector[max(n_curve_terms) ? max_M : 1] curve_times;
array[n_causes, max_curve_terms] vector[max(n_curve_terms) ? max_M : 1] curve_weights;
array[n_causes, max_curve_terms] int curve_eta_at;
array[n_causes, max_curve_terms] int curve_which;

// The Cox model's jumps and risk sets; jmstan/baselines/cox.py explains them.
array[n_causes] int<lower=0> n_jumps;
array[n_causes] int<lower=0> n_entries;
array[n_causes] int<lower=0> n_span_nodes;
int<lower=1> max_jumps;
int<lower=1> max_entries;
int<lower=1> max_span_nodes;
array[n_causes, max_span_nodes, max_entries] int entry_point;
array[n_causes, max_span_nodes, max_span_nodes] vector[max_entries] entry_polynomial; // by power, then node
array[n_causes, max_jumps] int risk_upto;
array[n_causes, max_span_nodes] vector[max_jumps] jump_powers;
array[n_causes] vector[max_jumps] jump_shape; // the prior's shape plus the number of events
vector<lower=0>[n_causes] jump_rate;
