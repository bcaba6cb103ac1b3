from audition.checkpoint.reading.config import media_token_ids


def test_media_tokens_are_the_other_named_ids_that_have_no_row():
    settings = {"image_token_index": 100, "audio_token_id": 101, "video_token_id": 99}
    settings |= {"pad_token_id": 102, "boi_token_id": None, "vocab_size": 100}
    assert media_token_ids(settings, 100) == {"image_token_index": 100, "audio_token_id": 101}
