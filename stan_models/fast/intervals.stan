// An event within an interval: given survival to its start, its probability is 1 - exp(-the hazard over it).
// Each interval has its own sum, as a difference of running sums would lose a small one beside a huge one.
int n_nodes = n_intervals[c] * interval_width[c];
vector[n_nodes] parts = interval_weight[c, 1 : n_nodes] .* exp(log_hazard[interval_point[c, 1 : n_nodes]]);
vector[n_intervals[c]] within = to_matrix(parts, n_intervals[c], interval_width[c]) * rep_vector(1, interval_width[c]);
target += sum(log1m_exp(-within));
