"""Teacher windows, their audit, and the censored records made from them."""
