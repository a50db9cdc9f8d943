from e2e.lora_dir import assert_adapters_come_and_go


def test_adapters_give_the_authors_audio_as_they_come_and_go(server, tiny, tmp_path):
    assert_adapters_come_and_go(server, tiny, tmp_path)
