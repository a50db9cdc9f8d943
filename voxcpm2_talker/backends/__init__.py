"""The two engines that can run the talker. Each has an `EngineClient` and a way to launch."""
