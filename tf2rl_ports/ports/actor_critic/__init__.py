"""A3C (Mnih et al. 2016) and PAAC (Clemente et al. 2017), after Jos van de Wolfshaar's deeprl@0e31bd5."""
