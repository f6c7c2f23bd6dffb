"""Serves a real model with `transformers serve`, which downloads it. See docs/contributing.md."""

import os

import openai
import pytest

from tests.support.installation import Installation
from tests.support.serving import Served

PROGRAM = os.environ.get("MOORAGE_TEST_TRANSFORMERS")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOR_DOWNLOADS = [f"{key}={value}" for key, value in os.environ.items() if key.startswith(("HF_", "SSL_CERT_"))]


@pytest.mark.timeout(900)
def test_the_openai_client_wakes_a_real_model_server_and_streams_from_it(tmp_path):
    moorage = Installation(tmp_path)
    try:
        llm = Served(
            moorage.up(),
            model=MODEL,
            commands=[f"exec {PROGRAM} serve {MODEL} --host 127.0.0.1 --port $PORT"],
            env=FOR_DOWNLOADS,
            routing="prefix",
            replicas="0..1",
            scaling={"metric": "concurrency", "target": 4},
        )
        base_url = llm.apply().ready().traffic.model_urls[0]
        with openai.OpenAI(base_url=base_url, api_key=moorage.token, max_retries=0) as client:
            assert [model.id for model in client.models.list()] == [MODEL]
            question = [{"role": "user", "content": "What is the capital of France?"}]
            stream = client.chat.completions.create(
                model=MODEL, messages=question, max_tokens=20, temperature=0, stream=True
            )
            pieces = [chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices]
        assert len(pieces) > 3
        assert "Paris" in "".join(pieces)
    finally:
        moorage.close()
