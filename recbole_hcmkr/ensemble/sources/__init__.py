"""One module for each `CandidateSource`. Only `ensemble.models` imports them."""
