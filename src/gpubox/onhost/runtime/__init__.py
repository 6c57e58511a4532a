"""What every call stands on: the agent, jobs, the lock, commands and files."""
