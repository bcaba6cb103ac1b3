"""The trainers' names for settings (transformers, PEFT, TRL), each with the fix to show for it."""

from audition.inputs.fields import same_as, unsupported

TRAINING_NAMES = {
    **same_as("base_model", "model model_name_or_path base_model_name_or_path"),
    **same_as("revision", "model_revision"),
    **same_as("hub_token_block", "hub_token"),
    **same_as("dataset", "dataset_name"),
    **same_as("dataset_subset", "dataset_config"),
    **same_as("dataset_split", "dataset_train_split"),
    **same_as("max_length", "max_seq_length"),
    **same_as("load_in_bits", "load_in_4bit load_in_8bit"),
    **same_as("nodes", "nnodes"),
    **same_as("processes_per_node", "nproc_per_node"),
    **same_as("checkpoint_steps", "save_steps"),
    **same_as("dpo_beta", "beta"),
    **same_as("lora.r", "lora_r"),
    **same_as("lora.alpha", "lora_alpha"),
    **same_as("lora.dropout", "lora_dropout"),
    **same_as("lora.target_modules", "lora_target_modules"),
    **same_as("optimizer.learning_rate", "lr"),
    **same_as("optimizer.schedule", "lr_scheduler_type"),
    **same_as("optimizer.batch_size", "per_device_train_batch_size"),
    **unsupported("num_train_epochs epochs", "Give `max_steps`, or leave it out for one pass."),
    **unsupported("warmup_ratio", "Give a number of steps, as `optimizer.warmup_steps`."),
    **unsupported("resume_from_checkpoint", "Run the same file with `--resume NAME`."),
    # These look like a field that means something else.
    **unsupported(
        """
        adam_beta1 adam_beta2 auto_find_batch_size chat_template_path data_seed dataset_kwargs
        dataset_num_proc dataset_text_field deepspeed disable_dropout discopop_tau do_eval do_train
        enable_jit_checkpoint eval_accumulation_steps eval_steps exclude_modules
        gradient_checkpointing_kwargs hub_model_id hub_revision ld_alpha logging_steps
        logging_strategy lora_bias max_completion_length max_prompt_length optim optim_args
        optim_target_modules packing_strategy per_device_eval_batch_size project save_only_model
        shuffle_dataset sync_ref_model target_parameters
        """
    ),
}
