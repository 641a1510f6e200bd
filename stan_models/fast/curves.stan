/**
 * A nonlinear curve at each time, for the subject whose parameters are in phi.
 * jmstan replaces the marked line with one branch for each of a model's curves, and one for its derivative.
 * A function of an association, such as exp(value(y)), has a branch too, and gets the association as `time`.
 */
vector curve(int which, vector time, array[] vector phi, array[] int subject) {
  // CURVES
  fatal_error("This program has no curve number ", which, ". model.to_stan() writes one that has.");
}
