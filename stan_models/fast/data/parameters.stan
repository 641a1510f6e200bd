// Population parameters. The free ones come first in theta, then constants such as a fixed df.
int<lower=1> n_free;
int<lower=n_free> n_values;
vector[n_values - n_free] constants;
matrix[n_values, n_values] uncentre;
array[n_free] int<lower=0, upper=1> has_lower;
array[n_free] int<lower=0, upper=1> has_upper; // only together with a lower bound
array[n_free, 2] real bounds;

// Priors as data; functions/priors.stan numbers them.
array[n_free] int prior_family;
array[n_free] int prior_on;
array[n_free] int<lower=0, upper=1> prior_is_centred;
array[n_free, 3] real prior_arguments;
array[n_free] int<lower=0> shrunk_by; // for a penalised coefficient: the parameter that is its prior scale
vector<lower=0>[n_free] information;
real<lower=0> wishart_scale; // positive under an inverse Wishart prior on Sigma

// The distribution of the effects. An index of 0 means that there is no such parameter.
array[q] int blocks; // effects in different blocks are uncorrelated
array[q] int sd_at;
array[q, q] int partial_at;
int<lower=0> effects_df_at;
