"""Cartesia's own SDK."""

from cartesia import Cartesia
from report import KEY, VOICE, received, run

RAW = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16_000}
SETTINGS = {"model_id": "sonic-3", "voice": {"mode": "id", "id": VOICE}, "output_format": RAW}


def listen(events):
    events = list(events)
    assert events[-1].type == "done", events[-1]
    words = [word for e in events if e.type == "timestamps" for word in e.word_timestamps.words]
    return received((e.audio for e in events if e.type == "chunk"), RAW["sample_rate"], words=words)


async def main(url, text):
    urls = {"base_url": url, "websocket_base_url": url.replace("http", "ws")}
    client = Cartesia(api_key=KEY, _strict_response_validation=True, **urls)
    token = client.access_token.create(grants={"tts": True}, expires_in=60).token
    tts = Cartesia(token=token, **urls).tts
    results = {
        "voices": [voice.id for voice in client.voices.list(limit=5)],
        "voice": client.voices.get(VOICE).name,
        "bytes": received([tts.generate(transcript=text, **SETTINGS).read()], RAW["sample_rate"]),
        "sse": listen(tts.generate_sse(transcript=text, add_timestamps=True, **SETTINGS)),
    }
    with tts.websocket_connect() as socket:
        turn = socket.context(add_timestamps=True, **SETTINGS)
        for word in text.split():
            turn.push(f"{word} ")
        turn.no_more_inputs()
        return results | {"socket": listen(turn.receive())}


if __name__ == "__main__":
    run(main)
