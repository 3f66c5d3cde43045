"""One module for each back end, behind the protocol in `protocol`."""
