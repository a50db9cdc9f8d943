# The defaults. `vllm serve` flags override them, and so does a file that names this one
# as its `base_config`.
async_chunk: false
stages:
  - stage_id: 0
    devices: "0"
    max_num_seqs: ${voxcpm2_talker.max_num_seqs:32}  # more on a large card: see batch_size.py
    max_model_len: 4096
    max_num_batched_tokens: 1024
    enable_prefix_caching: true
    async_scheduling: false
    config_format: voxcpm2_talker
    default_sampling_params:
      max_tokens: null  # vLLM's 16 would cut short every generation of `Omni.generate`
    engine_extras:
      worker_cls: voxcpm2_talker.backends.vllm_omni.engine.worker.TalkerWorker
      block_size: 16
      max_num_queued_reqs: 1024
      enable_chunked_prefill: true
      tokenizer_mode: voxcpm2_talker
