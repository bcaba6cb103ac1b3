"""Character cards, as JSON and in PNGs that Pillow writes."""

import base64
import io
import json

from PIL import Image
from PIL.PngImagePlugin import PngInfo


def card(version=2, **fields):
    fields = {"name": "Ada", "description": "", **fields}
    nested = {"spec": f"chara_card_v{version}", "spec_version": f"{version}.0", "data": fields}
    return json.dumps(fields if version == 1 else nested, ensure_ascii=False).encode()


def encoded(data):
    return base64.b64encode(data).decode()


def picture(kind="PNG", **options):
    file = io.BytesIO()
    Image.new("RGB", (4, 4)).save(file, kind, **options)
    return file.getvalue()


def png(add=PngInfo.add_text, packed=False, options=None, **texts):
    chunks = PngInfo()
    for keyword, text in texts.items():
        add(chunks, keyword, text, zip=packed)
    return picture(pnginfo=chunks, **options or {})
