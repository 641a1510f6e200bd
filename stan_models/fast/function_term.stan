// This predictor is no log hazard, but the association inside a function. That function's term goes to the next cause.
vector[M[c]] inner = log_hazard;
if (function_curve[c]) {
  inner = curve(function_curve[c], log_hazard, phi, subject);
}
vector[max_pieces] piece_weights = piece_mixing[c] * theta[function_eta_at[c]];
vector[M[c]] term = sum_of_pieces(inner, piece_weights, piece_knots[c], run_edges[c], run_power[c], run_is_hinge[c],
                                  n_runs[c]);
if (function_has_multiplier[c]) {
  term .*= function_multiplier[c, 1 : M[c]];
}
if (c > 1 && n_runs[max(c - 1, 1)]) {
  term += from_functions[1 : M[c]];
}
from_functions[1 : M[c]] = term;
