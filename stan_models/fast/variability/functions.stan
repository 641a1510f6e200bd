/** Each subject's log sigma, averaged over its visits. Its effects are numbered `first` to `last`. */
vector subject_log_sigma(data matrix mean_X, data array[] vector mean_Z, vector alpha, array[] vector b, int first,
                         int last) {
  vector[rows(mean_X)] total = mean_X * alpha;
  for (r in first : last) {
    total += mean_Z[r] .* b[r];
  }
  return total;
}
