"""Changing which release runs: adoption, trial, cutover, rollback, start and stop."""
