"""The training job: what each rank runs, from fetching the base to publishing the merged model."""
