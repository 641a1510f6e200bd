"""What the user asks for: markers, events and priors, checked before any data is seen."""
