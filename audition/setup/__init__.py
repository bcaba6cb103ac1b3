"""Provisioning: the blocks, work pools and deployments that a set-up file asks for."""
