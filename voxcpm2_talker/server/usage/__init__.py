"""What each caller has used: a meter for each request, the totals, and the usage log."""
