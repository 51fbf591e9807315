"""Images, as they are fitted to a request for a hosted model."""

import base64
import io

import PIL.Image

from logos import Image, Message
from logos.models.hosted import pictures
from rigs.limits.rig import Refused, trial


def png(width=1, chars=0):
    PIL.Image.new("1", (width, 1)).save(file := io.BytesIO(), "PNG")
    return Image("image/png", base64.b64encode(file.getvalue().ljust(chars // 4 * 3, b"\0")).decode())


def send(*images):
    [message] = pictures.Pictures(None, sees=True, reads=True).fit([Message("user", images)], pictures.Reduction())
    for part in (part for part, image in zip(message.parts, images, strict=True) if part != image):
        raise Refused("It was made smaller." if isinstance(part, Image) else part.text)


@trial("An image's width or height", pictures.LARGE.side, "smaller")
def side(n):
    send(png(width=n))


@trial("An image's base64", pictures.LARGE.chars, "smaller", lambda n: (n, n + 4, 10 * n))
def size(n):
    send(png(chars=n))


@trial("Images in a request", pictures.MOST, "left out")
def count(n):
    send(*[png()] * n)
