"""Fine-tuning: the file that asks for it, the data, the training job and the merged model."""
