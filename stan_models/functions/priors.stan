// Unconstrained numbers to parameters within their bounds.
vector constrain_lp(vector x, array[,] real bounds, array[] int bound_kind, array[] int shrunk_by,
                    vector information) {
  vector[rows(x)] result;
  for (j in 1 : rows(x)) {
    if (bound_kind[j] == 1) {
      result[j] = bounds[j, 1] + exp(x[j]);
      target += x[j];
    } else if (bound_kind[j] == 2) {
      result[j] = bounds[j, 1] + (bounds[j, 2] - bounds[j, 1]) * inv_logit(x[j]);
      target += logistic_lpdf(x[j] | 0, 1);
    } else if (shrunk_by[j]) {
      // scaled by its conditional SD, so that neither a strong nor a weak penalty makes a funnel
      real precision = inv_square(result[shrunk_by[j]]) + information[j];
      result[j] = x[j] / sqrt(precision);
      target += -0.5 * log(precision);
    } else {
      result[j] = x[j];
    }
  }
  return result;
}

// Up to a constant. Families: 1 normal, 2 Student t, 3 gamma, 4 inverse gamma, 5 beta on (-1, 1), 6 flat.
real log_kernel(real x, int family, array[] real a) {
  if (family == 1) {
    return -0.5 * square((x - a[1]) / a[2]);
  } else if (family == 2) {
    return -0.5 * (a[1] + 1) * log1p(square((x - a[2]) / a[3]) / a[1]);
  } else if (family == 3) {
    return (a[1] - 1) * log(x) - a[2] * x;
  } else if (family == 4) {
    return -(a[1] + 1) * log(x) - a[2] / x;
  } else if (family == 5) {
    return (a[1] - 1) * log1m(square(x));
  }
  return 0;
}

// The family describes: 1 the parameter itself, 2 its log, 3 its square, 4 its exponential.
real log_prior(real x, int family, int on, array[] real a) {
  if (on == 2) {
    return log_kernel(log(x), family, a) - log(x);
  } else if (on == 3) {
    return log_kernel(square(x), family, a) + log(x);
  } else if (on == 4) {
    return log_kernel(exp(x), family, a) + x;
  }
  return log_kernel(x, family, a);
}
