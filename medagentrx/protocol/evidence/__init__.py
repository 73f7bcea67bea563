"""Files and frames in; validated, aligned arrays and the evidence for them out."""
