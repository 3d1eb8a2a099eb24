# Overrides RecBole's defaults.
class: recbole_hcmkr.baselines.ngcf:NGCF
