"""`--precision auto`: the fastest model within the allowed loss, by measurement."""
