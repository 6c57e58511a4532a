"""The Lua scripts that HAProxy loads, each as a text."""
