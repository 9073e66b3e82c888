"""Moving the work to the standby site, and back."""
