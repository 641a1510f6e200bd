// Given its subject's effects, a drift's path has a tridiagonal precision, which is factored as M D M' with M
// unit lower bidiagonal. Each step serves all subjects at one knot; data/drifts.stan explains the cells.
// Callers name their vectors first, as inlining repeats an expression at every use and in every declared size.

/** Of the walk's Gaussian steps over these gaps, given the value before each. */
vector step_precisions(vector gaps, real omega, real reach) {
  return (-2 / (reach * square(omega))) ./ expm1(-2 * gaps / reach);
}

/** D, from the precision's diagonal and the entries that tie each cell to the one before. */
vector path_pivots(vector on_diagonal, vector before, array[] int edges) {
  vector[rows(before)] pivots = on_diagonal;
  vector[rows(before)] squares = square(before);
  for (k in 2 : (size(edges) - 1)) {
    int count = edges[k + 1] - edges[k];
    vector[count] here = segment(on_diagonal, edges[k], count)
                         - segment(squares, edges[k], count) ./ segment(pivots, edges[k - 1], count);
    pivots[edges[k] : (edges[k + 1] - 1)] = here;
  }
  return pivots;
}

/** M \ x, where `below` holds the entries below M's diagonal. */
vector solve_forwards(vector below, vector x, array[] int edges) {
  vector[rows(x)] solved = x;
  for (k in 2 : (size(edges) - 1)) {
    int count = edges[k + 1] - edges[k];
    vector[count] here = segment(x, edges[k], count)
                         - segment(below, edges[k], count) .* segment(solved, edges[k - 1], count);
    solved[edges[k] : (edges[k + 1] - 1)] = here;
  }
  return solved;
}

/** M' \ x. */
vector solve_backwards(vector below, vector x, array[] int edges) {
  vector[rows(x)] solved = x;
  for (back in 2 : (size(edges) - 1)) {
    int k = size(edges) + 1 - back;
    int count = edges[k + 1] - edges[k];
    vector[count] before = segment(x, edges[k - 1], count)
                           - segment(below, edges[k], count) .* segment(solved, edges[k], count);
    solved[edges[k - 1] : (edges[k - 1] + count - 1)] = before;
  }
  return solved;
}

/** Each subject's sum over its cells. */
vector sum_cells(vector x, array[] int subject_cells, int n, int n_knots) {
  vector[rows(x) + 1] padded = append_row(x, 0);
  return to_matrix(padded[subject_cells], n, n_knots) * rep_vector(1, n_knots);
}

/** The products of two variables' Chebyshev polynomials, for x within (-1, 1). */
vector chebyshev_terms(vector x, int n_degrees) {
  vector[n_degrees] degrees = linspaced_vector(n_degrees, 0, n_degrees - 1);
  return to_vector(cos(acos(x[1]) * degrees) * cos(acos(x[2]) * degrees)');
}
