import numpy as np
import PIL.Image


def picture_folder(folder):
    """Write ten pictures in two classes. Return their pixels and class, by the value of their first pixel."""
    pictures = {}
    for shade in range(10):
        pixels = (np.arange(48, dtype=np.uint8) + shade).reshape(4, 4, 3)
        name = ("cat", "dog")[shade % 2]
        (folder / name).mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(pixels).save(folder / name / f"photo {shade}.v2.png")
        pictures[shade] = pixels, name
    return pictures
