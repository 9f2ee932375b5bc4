"""C kernels that read, train and decode Llama-shaped models on a CPU, in fp32 or bf16."""
