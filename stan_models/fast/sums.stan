// Sums over visits and over risk sets, at a cost that is linear in the subjects.

/** By subject: effect r's row of the lower half of Z'Z times b, less its entry of Z'[e X] residual. */
vector half_of_effect(array[] vector b, vector residual, data array[,] matrix precision_sums,
                      data array[] matrix score_sums, int first, int r) {
  vector[rows(score_sums[r])] half = 0.5 * precision_sums[r, r, : , 1] .* b[r] - score_sums[r] * residual;
  for (s in first : (r - 1)) {
    half += precision_sums[r, s, : , 1] .* b[s];
  }
  return half;
}

/**
 * What a Gaussian marker's effects, numbered `first` to `last`, add to its residual sum of squares:
 * b'Z'Z b - 2 b'Z'(e - X change), where e is the pilot's residual and `change` is alpha less the pilot's.
 */
real squares_from_effects(array[] vector b, vector change, data array[,] matrix precision_sums,
                          data array[] matrix score_sums, int first, int last) {
  real total = 0;
  vector[1 + rows(change)] residual = append_row(1, -change);
  for (r in first : last) {
    vector[rows(score_sums[r])] half = half_of_effect(b, residual, precision_sums, score_sums, first, r);
    total += 2 * dot_product(b[r], half);
  }
  return total;
}

/**
 * At each jump of a Cox baseline, the sum of the relative hazards of those at risk.
 *
 * On a span of follow-up a subject's hazard is the polynomial through `n_nodes` points. Entries add a span where
 * it ends and remove it where it begins, from the last jump to the first, so a risk set is a cumulative sum
 * of the first `upto` entries for each power of time. jmstan/components/baselines/cox.py builds them.
 */
vector risk_set_sums(vector log_hazard, array[,] int point, data array[,] vector polynomial,
                     data array[] vector powers, array[] int upto, int n_nodes, int n_entries) {
  int n_jumps = size(upto);
  vector[n_jumps] total;
  array[n_nodes] vector[n_entries] hazard;
  for (j in 1 : n_nodes) {
    hazard[j] = exp(log_hazard[point[j, 1 : n_entries]]);
  }
  for (power in 1 : n_nodes) {
    vector[n_entries] entries = polynomial[power, 1, 1 : n_entries] .* hazard[1];
    for (j in 2 : n_nodes) {
      entries += polynomial[power, j, 1 : n_entries] .* hazard[j];
    }
    vector[n_entries] running = cumulative_sum(entries);
    vector[n_jumps] term = powers[power, 1 : n_jumps] .* running[upto];
    total = power == 1 ? term : total + term;
  }
  return total;
}

/**
 * The cumulative hazards of the late entrants' copies, whose nodes start at `edges`. A node counts for at most
 * exp(5), which nobody survives, so that the running sum keeps its precision.
 */
vector copies_hazards(vector log_increments, array[] int edges) {
  int n_copies = size(edges) - 1;
  vector[rows(log_increments) + 1] running = append_row(0, cumulative_sum(exp(fmin(log_increments, 5))));
  vector[n_copies + 1] reached = running[edges];
  return reached[2 : (n_copies + 1)] - reached[1 : n_copies];
}
