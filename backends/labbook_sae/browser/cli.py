"""`labbook browse`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from labbook.formats import escape_terminal, to_json
from labbook_sae import browser
from labbook_sae.browser.target import check_target


class Split(StrEnum):
    ALL = "all"
    HOLDOUT = "holdout"


def browse(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="An SAE's id, or the start of it.")
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The page to write.")] = Path(
        "features.html"
    ),
    against: Annotated[
        str | None,
        typer.Option(metavar="RUN", help="Show each feature beside its best match in this SAE."),
    ] = None,
    image: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Add your own picture, or a folder of them. Repeatable."),
    ] = None,
    max_images: Annotated[
        int, typer.Option(metavar="N", help="How many of the data's images to use.")
    ] = browser.DEFAULT_IMAGES,
    split: Annotated[
        Split, typer.Option(help="With all, training images follow once the holdout is used up.")
    ] = Split.ALL,
    device: Annotated[str, typer.Option(metavar="NAME", help="auto, cpu, cuda or mps.")] = "auto",
    db: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="The lab book. Default: $LABBOOK_DB, else the nearest labbook.db."
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print strict JSON.")] = False,
) -> None:
    """Write an offline page of an SAE's features, by default the newest SAE's.

    The page holds images of your data.
    """
    check_target(out)
    found = browser.browse(
        run,
        against=against,
        images=image or [],
        max_images=max_images,
        split=split.value,
        device=device,
        db=db,
    )
    size = found.write(out).stat().st_size
    counts = found.features()["images"]
    facts = {
        "file": str(out),
        "bytes": size,
        "run": found.run.id,
        "against": found.other.run.id if found.other else None,
        "features": len(counts),
        "never_fire": int((counts == 0).sum()),
        "images": len(found.gallery.indices),
        "own_images": len(found.gallery.own),
        "notice": found.gallery.notice,
    }
    if as_json:
        print(to_json(facts))
        return
    summary = f"{facts['features']:,} features over {facts['images']:,} images"
    print(
        escape_terminal(f"Wrote {out} ({size / 1e6:.1f} MB): {summary}, from run {found.run.id}.")
    )
    print(escape_terminal(found.gallery.notice))
