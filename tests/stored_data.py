"""The data sets of the searches in stored/0.2.0, which that release made with OPTIONS."""

import numpy as np
from PIL import Image

PATTERN = np.arange(60)[:, None, None] * 7919 + np.arange(144).reshape(12, 12) * 104_729
GREY = (PATTERN**2 // 1009 % 128).astype("u1")  # noise that no library's version changes
for kind in range(3):
    GREY[kind::3, 4 * kind : 4 * kind + 4] += 127
LABELS = ["ash", "birch", "cedar"] * 20
GRAMMAR = "<net> ::= Flatten Dense <units> relu Dense 3\n<units> ::= 4 | 5 | 6 | 7\n"
OPTIONS = (
    "--grammar tiny.bnf --recipe paper --evaluations 1 --epochs 2 --set final.epochs=20 --set final.reruns=1"
)


def write_images(folder, images, pattern="{label}/{n}.png"):
    for n, (image, label) in enumerate(zip(images, LABELS, strict=True)):
        path = folder / pattern.format(n=n, label=label, split="val" if n >= 48 else "train")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def lone_val(folder):
    """With near copies, also across the given splits, and an exact copy. Searched at --image-size 8."""
    images = GREY.copy()
    images[24:36], images[3] = GREY[45:57] ^ 1, GREY[57]
    return write_images(folder, images, "{split}/{label}/{n}.png")


def table(folder):
    """With columns that now make the label ambiguous, or give groups and splits."""
    write_images(folder, GREY, "img/{n}.png")
    rows = [f"img/{n}.png,{label},{n % 7},P{n % 15},{n >= 48}\n" for n, label in enumerate(LABELS)]
    (folder / "labels.csv").write_text("".join(["path,true_class,age,patient,is_valid\n", *rows]))
    return folder / "labels.csv"


def twelve_bits(folder):
    return write_images(folder, GREY.astype("u2") * 16 + 5)


def thermal(folder):
    return write_images(folder, GREY.astype("u2") + 29_300)
