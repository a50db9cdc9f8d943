"""The CPU's matrix products. Read `forms`, `tiles`, `multiply` and `product`, in that order."""
