"""One module per outside framework or model API."""
