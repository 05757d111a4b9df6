"""Studies: many settings over several seeds on the same requests, or a search on the validation cities."""
