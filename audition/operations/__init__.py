"""Each verb once. The local client and the gateway both call these."""
