"""The entry points of remote workers. Deployed functions and images name this module path."""
