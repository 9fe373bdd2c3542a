"""Attached files, from a task to the provider."""

import json
from base64 import b64encode

import pytest

from headrace import ids, subjects
from headrace.actors.model import attachments
from headrace.messages.wire import File
from tests.actors.model.providers import anthropic, openai, refusal

pytestmark = pytest.mark.asyncio

PNG, PDF = b"\x89PNG\r\n\x1a\n" + bytes(20), b"%PDF-1.4\n\xff"
MEDIA = {"files": (File("photo.JPG", data=PNG), File("paper", data=PDF))}


async def test_images_and_pdfs_are_parts_of_the_message(ask, provider):
    provider.answer(openai("Hi."), anthropic("Hi."))
    await ask("openai/m", task=MEDIA)
    await ask("anthropic/claude-sonnet-4-6", task=MEDIA)
    png, pdf = b64encode(PNG).decode(), b64encode(PDF).decode()
    assert provider.seen[0].body["messages"][1]["content"] == [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{png}"}},
        {"type": "file", "file": {"filename": "paper", "file_data": f"data:application/pdf;base64,{pdf}"}},
        {"type": "text", "text": "Go."},
    ]
    image, document, _ = provider.seen[1].body["messages"][0]["content"]
    assert image["source"] == {"type": "base64", "media_type": "image/png", "data": png}
    assert (document["type"], document["source"]["data"]) == ("document", pdf)


@pytest.mark.parametrize(
    ("file", "shown"),
    [
        (File("a.txt", data=b"\xef\xbb\xbfone\r\ntwo"), '<file name="a.txt">\none\ntwo\n</file>'),
        (File("a.csv", data="one\r\ntwo".encode("utf-16")), "\none\ntwo\n"),
        (File('Make"file', data=b"</file>all"), '"Make&quot;file">\n&lt;/file>all'),
        (File("a", "Text/Plain", data=b"caf\xe9"), "caf\ufffd"),
        (File("a.ZIP", data=b"PK\x03\x04\0"), "cannot see this attached file: it is application/zip"),
        (File("a.png", data=b"<html>"), "its content is not image/png"),
        (File("big.txt", data=b"a" * 101), "more than 100 bytes"),
    ],
)
async def test_other_files_are_text_or_a_note(ask, provider, file, shown, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_FILE_BYTES", 100)
    provider.answer(openai("Hi."))
    await ask("openai/m", task={"files": (file,)})
    assert shown in provider.seen[0].body["messages"][1]["content"]


async def test_a_missing_blob_fails_its_turn_only(deploy, provider):
    provider.answer(openai("Hi."))
    async with deploy() as client:
        failed = await client.run("See.", files=[File("lost.txt", blob=ids.digest(b"lost"))])
        assert (failed.reason, "lost.txt" in failed.error, provider.seen) == ("missing_file", True, [])
        blob = await client.deployment.blobs.put(subjects.BODIES, b"Stored text.")
        assert (await client.run("Again.", run_id=failed.run_id, files=[File("b", blob=blob)])).response == "Hi."
    sent = json.dumps(provider.seen[0].body)
    assert "no longer stored" in sent and "Stored text." in sent


async def test_an_image_that_the_model_refuses_fails_its_turn_only(deploy, provider, model):
    async def blind(request):
        seen = "image_url" in await request.text()
        return provider.response(refusal(500, "image input is not supported") if seen else openai("Hi."))

    provider.answer(blind)
    async with deploy(model) as client:
        failed = await client.run("See.", files=[File("a.png", data=PNG)])
        assert failed.reason == "model_refused"
        assert (await client.run("Never mind.", run_id=failed.run_id)).response == "Hi."
    assert "does not accept it" in json.dumps(provider.seen[-1].body)
