// The errors' scale differs between visits. In its units they have the scale 1, which is what `own` then holds.
int j = log_sigma_of[k];
vector[N[k]] log_sigma = X[j, 1 : N[k]] * theta[alpha_at[j]];
for (r in first_effect[j] : last_effect[j]) {
  log_sigma += Z[r, 1 : N[k]] .* b[r][subject];
}
m = y[k, 1 : N[k]] - (y[k, 1 : N[k]] - m) .* exp(-log_sigma);
target += -sum(log_sigma[1 : (N[k] - n_censored[k])]);
