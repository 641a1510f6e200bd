// A nonlinear curve at each time, for the subject whose parameters are in phi.
// jmstan replaces the marked line with one branch for each curve and each derivative that a model uses.
vector curve(int which, vector time, array[] vector phi, array[] int subject) {
  // CURVES
  return time;
}
