"""Sets runs beside the TF1 originals and published results. Needs no TensorFlow and builds no environment."""
