# Published values: Table 3 of Sun and Ma, ECML-PKDD 2024, on their own hardware.
# None was measured by this project.
columns: [seconds an epoch]
datasets:
  yelp2018: {KGCL: [323.2], MCCLK: [1036.7], HCMKR-P: [413.6], HCMKR-D: [412.2], HCMKR-C: [283.1]}
  amazon-book: {KGCL: [147.1], MCCLK: [542.3], HCMKR-P: [185.2], HCMKR-D: [186.3], HCMKR-C: [129.7]}
