"""Sites train one model by CO-EVO or a baseline, and their images stay with them."""
