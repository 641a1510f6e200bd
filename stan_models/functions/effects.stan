// The distribution of the subjects' effects. b[r] holds effect r of every subject.

/** The lower triangular W with W'W = inverse(Sigma), from SDs and partial correlations. */
matrix precision_root(vector theta, array[] int sd_at, array[,] int partial_at) {
  int q = size(sd_at);
  matrix[q, q] L = rep_matrix(0, q, q); // Sigma's Cholesky factor
  matrix[q, q] W = rep_matrix(0, q, q);
  for (r in 1 : q) {
    real remaining = theta[sd_at[r]];
    for (s in 1 : (r - 1)) {
      if (partial_at[r, s]) {
        L[r, s] = remaining * theta[partial_at[r, s]];
        remaining *= sqrt(1 - square(theta[partial_at[r, s]]));
      }
    }
    W[r, r] = 1 / remaining;
    for (s in 1 : (r - 1)) {
      real total = 0;
      for (k in s : (r - 1)) {
        total += L[r, k] * W[k, s];
      }
      W[r, s] = -total / remaining;
    }
  }
  return W;
}

/** Element r of W b, for every subject. */
vector standardised(array[] vector b, matrix W, array[] int blocks, int r) {
  vector[rows(b[r])] e = W[r, r] * b[r];
  for (s in 1 : (r - 1)) {
    if (blocks[s] == blocks[r]) {
      e += W[r, s] * b[s];
    }
  }
  return e;
}

/** Gaussian. This and the next leave out the determinant of W, which they share. */
real normal_effects(array[] vector b, matrix W, array[] int blocks) {
  real total = 0;
  for (r in 1 : size(b)) {
    vector[rows(b[r])] e = standardised(b, W, blocks, r);
    total -= 0.5 * dot_self(e);
  }
  return total;
}

/** Multivariate t: each subject's mixing weight is integrated out. */
real t_effects(array[] vector b, matrix W, array[] int blocks, real df) {
  int q = size(b);
  vector[rows(b[1])] df_plus_squares = df + square(standardised(b, W, blocks, 1));
  for (r in 2 : q) {
    df_plus_squares += square(standardised(b, W, blocks, r));
  }
  return rows(b[1]) * (lgamma((df + q) / 2) - lgamma(df / 2) + df / 2 * log(df))
         - (df + q) / 2 * sum(log(df_plus_squares));
}
