"""How far one model is from another: errors, tolerances, and where two models part."""
