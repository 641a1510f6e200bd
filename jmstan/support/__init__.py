"""What any numerical program needs: errors, arrays, quadrature, workers and safe writes."""
