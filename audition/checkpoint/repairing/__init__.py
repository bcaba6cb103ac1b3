"""Plans how a checkpoint's tensors become an artifact's, mending what can be mended."""
