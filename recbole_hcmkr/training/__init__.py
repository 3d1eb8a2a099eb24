"""Training of neural models: the loop, batches, hooks, and adapters to RecBole's Config and Dataset."""
