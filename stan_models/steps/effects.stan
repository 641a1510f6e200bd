// Each subject's effects, b_i = inverse(P_i) pull_i + inverse(L_i') z_i. Here P_i = L_i L_i' is their conditional
// precision under the markers' stand-ins, so standard normal z_i give b_i about its conditional posterior.
// Every operation runs over all subjects at once.
matrix[q, q] prior_precision = crossprod(root);
array[q, q] vector[n] L;
array[q] vector[n] forward; // inverse(L_i) pull_i
vector[n] determinant;

for (s in 1 : q) {
  int k = marker_of[s];
  real tau = has_sigma[k] ? inv_square(theta[spread_at[k]]) : 1;
  vector[n] pivot;
  for (r in s : q) {
    vector[n] rest = precision_sums[r, s] * [tau, prior_precision[r, s]]';
    for (j in 1 : (s - 1)) {
      rest -= L[r, j] .* L[s, j];
    }
    if (r == s) {
      pivot = sqrt(rest);
      L[s, s] = pivot;
    } else {
      L[r, s] = rest ./ pivot;
    }
  }
  vector[n] pull = pull_sums[s] * (tau * append_row(1, pilot_alpha[k] - theta[alpha_at[k]]));
  for (j in 1 : (s - 1)) {
    pull -= L[s, j] .* forward[j];
  }
  forward[s] = pull ./ pivot;
  determinant = s == 1 ? pivot : determinant .* pivot;
}
log_change = -sum(log(determinant));

vector[n_shears] shearing = shear_directions * append_row(1, u[1 : n_free]);
vector[n_swells] swelling = swell_directions * u[1 : n_free];
for (back in 1 : q) {
  int s = q + 1 - back;
  vector[n] own = segment(u, n_free + (s - 1) * n + 1, n);
  if (swells) {
    vector[n] growth = swell[s] * swelling;
    own .*= exp(growth);
    log_change += sum(growth);
  }
  vector[n] z = stretch[s] .* own + shear[s] * shearing;
  vector[n] rest = forward[s] + z;
  for (j in (s + 1) : q) {
    rest -= L[j, s] .* b[j];
  }
  b[s] = rest ./ L[s, s];
  if (all_gaussian) {
    // completing the square gives every term in b of the markers' likelihoods and of the effects' law
    log_change += 0.5 * (dot_self(forward[s]) - dot_self(z));
  }
}
