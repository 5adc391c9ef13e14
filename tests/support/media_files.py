"""Pictures, sounds and clips, as the bytes of their files."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from support.tars import tar_bytes


def shard(path, members):
    path.write_bytes(tar_bytes(members.items()))
    return path


def saved(image, kind, **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def photo(width=128, height=96, seed=0):
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), np.uint8)
    return Image.fromarray(coarse).resize((width, height), Image.BICUBIC)


def jpeg(width=128, height=96, seed=0, **options):
    return saved(photo(width, height, seed), "JPEG", **options)


def exif(orientation):
    notes = Image.Exif()
    notes[0x0112] = orientation
    return notes


def png(width, height, depth, colour, rows):
    """Pillow can't write colour of 16 bits, nor a false size."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    head = struct.pack(">IIBBBBB", width, height, depth, colour, 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row for row in rows))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", head) + chunk(b"IDAT", data) + chunk(b"IEND", b"")


def tone(seconds=1.0, rate=16000, hertz=440):
    return (0.5 * np.sin(2 * np.pi * hertz * np.arange(int(seconds * rate)) / rate)).astype(np.float32)


ENCODED = {
    "M4A": ("ipod", "aac", {}),
    "WEBM": ("webm", "libopus", {}),
    "AAC": ("adts", "aac", {}),
    "TAGGED AAC": ("adts", "aac", {"write_id3v2": "1"}),
    "MKV": ("matroska", "aac", {}),
    "OGG FLAC": ("ogg", "flac", {}),
    "MP3 IN WAV": ("wav", "libmp3lame", {}),
    "MP3 IN MP4": ("mp4", "libmp3lame", {}),
    "BARE MP3": ("mp3", "libmp3lame", {"write_xing": "0"}),
    "OPUS": ("opus", "libopus", {}),
}


def sound(kind, samples=None, rate=16000):
    """`kind` is one of soundfile's formats, or of `ENCODED`."""
    samples, file = tone(rate=rate) if samples is None else samples, io.BytesIO()
    if kind not in ENCODED:
        import soundfile

        with soundfile.SoundFile(file, "w", rate, np.atleast_2d(samples.T).shape[0], format=kind) as out:
            for start in range(0, len(samples), 1 << 16):  # Vorbis overflows its stack on much at once.
                out.write(samples[start : start + (1 << 16)])
        return file.getvalue()
    import av

    form, codec, options = ENCODED[kind]
    with av.open(file, "w", form, options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode()])
    return file.getvalue()


def clip(kind="mp4", codec="libx264", count=40, times=None, rate=10, **options):
    """Frame number n is grey, at 5n + 20, with a white corner at the top left."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", kind) as container:
        stream = container.add_stream(codec, rate, options={"g": "12", **options})
        stream.width, stream.height = 64, 48
        for number in range(count):
            pixels = np.full((48, 64, 3), 5 * number + 20, np.uint8)
            pixels[:16, :16] = 255
            frame = av.VideoFrame.from_ndarray(pixels)
            frame.pts = times[number] if times else number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return file.getvalue()


def turned_right(mp4, matrix=(0, 1, -1, 0)):
    """Set the track's matrix, by default as a phone that is held upright does."""
    at, (a, b, c, d) = mp4.index(b"tkhd") + 44, (number << 16 for number in matrix)
    return mp4[:at] + struct.pack(">5i", a, b, 0, c, d) + mp4[at + 20 :]


def frame_numbers(frames):
    return [round((frame[len(frame) // 2 :, frame.shape[1] // 2 :].mean() - 19.5) / 5) for frame in frames]


def outline(pixels):
    """Return the box around what is bright, or None."""
    bright = np.atleast_3d(pixels)[..., 0] > 127
    box = Image.fromarray(bright).getbbox()
    return box and list(box)
