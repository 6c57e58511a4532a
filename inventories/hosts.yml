# The runbook's box. Every other value is the recipe's default: see `inv config` and docs/settings.md.
defaults:
  recipe: ninfer

hosts:
  192.168.50.10:
    ssh: {user: ocadmin}
