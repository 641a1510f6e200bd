/**
 * A function of an association x, such as a spline, as a weighted sum of pieces (x - knot)^power. A hinge is a piece
 * that is zero below its knot. jmstan/formula/functions.py gives the weights.
 */
vector sum_of_pieces(vector x, vector weights, data vector knots, array[] int powers, array[] int is_hinge, int count) {
  vector[rows(x)] total;
  for (j in 1 : count) {
    vector[rows(x)] piece = is_hinge[j] ? fdim(x, knots[j]) : x - knots[j];
    if (powers[j] == 3) {
      piece .*= square(piece);
    } else if (powers[j] > 1) {
      piece = pow(piece, powers[j]);
    }
    total = j == 1 ? weights[j] * piece : total + weights[j] * piece;
  }
  return total;
}
