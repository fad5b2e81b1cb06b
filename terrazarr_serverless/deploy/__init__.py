"""What readies remote workers: the Lambda zip, and `doctor`."""
