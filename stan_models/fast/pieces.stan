/**
 * A function of an association x, such as a spline, as a weighted sum of pieces (x - knot)^power. A hinge is a piece
 * that is zero below its knot. jmstan/formula/functions.py gives the weights.
 *
 * Pieces of one kind come in a run, which starts after its entry of `edges`, and are computed together.
 */
vector sum_of_pieces(vector x, vector weights, data vector knots, array[] int edges, array[] int powers,
                     array[] int is_hinge, int n_runs) {
  vector[rows(x)] total;
  for (j in 1 : n_runs) {
    int count = edges[j + 1] - edges[j];
    vector[count] own = segment(weights, edges[j] + 1, count);
    matrix[rows(x), count] apart = rep_matrix(x, count) - rep_matrix(segment(knots, edges[j] + 1, count)', rows(x));
    matrix[rows(x), count] pieces = apart;
    if (is_hinge[j]) {
      pieces += abs(apart); // twice the hinge; fdim and fmax are several times as slow
      own *= 0.5;
    }
    for (power in 2 : powers[j]) {
      pieces .*= apart;
    }
    total = j == 1 ? pieces * own : total + pieces * own;
  }
  return total;
}
