"""gpubox against pyinfra, Ansible, curl and scp, on the lab. See docs/benchmark.md."""
