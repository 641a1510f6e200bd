/**
 * A nonlinear curve at each time, for the subject whose parameters are in phi.
 * jmstan replaces the marked line with one branch for each of a model's curves, and one for its derivative.
 */
vector curve(int which, vector time, array[] vector phi, array[] int subject) {
  // CURVES
  fatal_error("This program has no curve number ", which, ". model.to_stan() writes one that has.");
}
