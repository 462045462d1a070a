"""Several devices, and supervised threads and processes."""
