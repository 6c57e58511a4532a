"""One instance's server as it is: its release records, process, isolation, API and logs."""
