"""The audit: what the records show, against the objectives and the limits that the user has entered."""
