"""New subjects' risks and marker forecasts, given what is known of them at a landmark."""
