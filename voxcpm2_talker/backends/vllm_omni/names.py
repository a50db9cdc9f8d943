"""What this plugin is called inside vllm-omni. Importing it imports nothing else."""

STAGE = "voxcpm2_talker"
ARCHITECTURE = "VoxCPM2Talker"
GATEWAY = "voxcpm2_talker.gateway.Gateway"
