"""Who is admitted, and who runs in each step. Both engines ask here."""
