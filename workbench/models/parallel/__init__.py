"""One run on several devices, under torch.distributed."""
