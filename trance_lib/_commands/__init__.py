"""A file for each command: `add_to` declares it, and the heavy imports wait until it runs."""
