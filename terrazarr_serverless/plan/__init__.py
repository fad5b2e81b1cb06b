"""From a source description and options to a manifest. Arithmetic, and one listing."""
