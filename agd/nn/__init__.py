"""Networks, their objective, and the choice of the backend that computes it."""
