"""What answers the few requests that HAProxy cannot answer by itself."""
