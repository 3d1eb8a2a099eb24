# Overrides RecBole's defaults.
class: recbole_hcmkr.baselines.recvae:RecVAE
