"""Files and frames as named columns, and columns as checked values. It knows nothing of models."""
