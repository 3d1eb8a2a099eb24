"""HCMKRPlus and ItemBlend: a list of sources retrieves candidates, and a learned ranker orders them."""
