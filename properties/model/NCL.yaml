# Overrides RecBole's defaults.
class: recbole_hcmkr.baselines.ncl:NCL
