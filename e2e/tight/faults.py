"""The seeds that choose a fault. Apart from the worker, which imports vLLM."""

LOST_IN_DECODE, LOST_IN_PREFILL = 666, 667  # the original fault: its state goes missing
FAILS_IN_PREFILL, NAN_IN_PREFILL = 668, 669  # both leave NaN in their blocks; the first raises
