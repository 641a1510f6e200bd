// The change of variables from the sampler's coordinates to the model's parameters. Arrays run over the effects
// and vectors over the subjects, so that every operation serves all subjects at once.

/**
 * Unconstrained numbers to parameters within their bounds. A penalised coefficient is scaled by its conditional SD,
 * so that neither a strong nor a weak penalty makes a funnel.
 */
vector constrain(vector x, array[,] real bounds, array[] int has_lower, array[] int has_upper,
                 array[] int shrunk_by, vector information) {
  vector[rows(x)] result;
  for (j in 1 : rows(x)) {
    if (has_upper[j]) {
      result[j] = bounds[j, 1] + (bounds[j, 2] - bounds[j, 1]) * inv_logit(x[j]);
    } else if (has_lower[j]) {
      result[j] = bounds[j, 1] + exp(x[j]);
    } else if (shrunk_by[j]) {
      result[j] = x[j] / sqrt(inv_square(result[shrunk_by[j]]) + information[j]);
    } else {
      result[j] = x[j];
    }
  }
  return result;
}

/** The log Jacobian of that step from x to `result`, up to a constant. */
real log_jacobian_of_bounds(vector x, vector result, array[] int has_lower, array[] int has_upper,
                              array[] int shrunk_by, vector information) {
  real total = 0;
  for (j in 1 : size(has_lower)) {
    if (has_upper[j]) {
      total += logistic_lpdf(x[j] | 0, 1);
    } else if (has_lower[j]) {
      total += x[j];
    } else if (shrunk_by[j]) {
      total -= 0.5 * log(inv_square(result[shrunk_by[j]]) + information[j]);
    }
  }
  return total;
}

/** 1 / sigma^2 for each marker; 1 for a family without sigma, whose sums hold their weights already. */
vector error_precisions(vector theta, array[] int sigma_at) {
  vector[size(sigma_at)] tau;
  for (k in 1 : size(sigma_at)) {
    tau[k] = sigma_at[k] ? inv_square(theta[sigma_at[k]]) : 1;
  }
  return tau;
}

/**
 * The Cholesky factor L_i of each subject's conditional precision, tau Z_i'Z_i + W'W. Only r >= s is filled, and
 * only for the effects s from `first` to `last`. A marker whose sigma has a formula takes each subject's `own_tau`.
 */
array[,] vector conditional_root(data array[,] matrix precision_sums, matrix W, vector tau, array[] vector own_tau,
                                 array[] int marker_of, array[] int log_sigma_of, array[] int drift_of,
                                 array[,] vector drift_precision, int first, int last) {
  int q = size(marker_of);
  int n = rows(precision_sums[1, 1]);
  matrix[q, q] prior_precision = crossprod(W);
  array[q, q] vector[n] L;
  for (s in first : last) {
    int k = marker_of[s];
    vector[n] pivot;
    for (r in s : q) {
      vector[n] rest;
      if (log_sigma_of[k] && marker_of[r] == k) {
        rest = precision_sums[r, s, : , 1] .* own_tau[k] + precision_sums[r, s, : , 2] * prior_precision[r, s];
      } else {
        rest = precision_sums[r, s] * [tau[k], prior_precision[r, s]]';
      }
      if (drift_of[k] && marker_of[r] == k) {
        rest += drift_precision[r, s];
      }
      for (j in first : (s - 1)) {
        rest -= L[r, j] .* L[s, j];
      }
      if (r == s) {
        pivot = sqrt(rest);
        L[s, s] = pivot;
      } else {
        L[r, s] = rest ./ pivot;
      }
    }
  }
  return L;
}

/** The sum over the n subjects of log det L_i, for the effects `first` to `last`. */
real sum_log_determinants(array[,] vector L, int n, int first, int last) {
  vector[n] product = L[first, first];
  for (s in (first + 1) : last) {
    product .*= L[s, s];
  }
  return sum(log(product));
}

/** L_i \ score_i, where score_i = tau Z_i'(y_i - X_i alpha) is the markers' score at b_i = 0. */
array[] vector whitened_mode(array[,] vector L, data array[] matrix score_sums, vector theta, array[,] int alpha_at,
                             data array[] vector pilot_alpha, vector tau, array[] vector own_tau,
                             array[] int marker_of, array[] int log_sigma_of, array[] int drift_of,
                             array[] vector drift_score, int first, int last) {
  int n = rows(score_sums[1]);
  array[size(marker_of)] vector[n] mode;
  for (s in first : last) {
    int k = marker_of[s];
    vector[n] score = score_sums[s] * (tau[k] * append_row(1, pilot_alpha[k] - theta[alpha_at[k]]));
    if (log_sigma_of[k]) {
      score .*= own_tau[k];
    }
    if (drift_of[k]) {
      score += drift_score[s];
    }
    for (j in first : (s - 1)) {
      score -= L[s, j] .* mode[j];
    }
    mode[s] = score ./ L[s, s];
  }
  return mode;
}
