"""The controller's cache, and the ways in which --via gets files to a host."""
