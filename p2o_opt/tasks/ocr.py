"""The text of a whole photo, as a pipeline of a detector and a recognizer reads it."""

from collections.abc import Sequence

import shapely

from p2o_opt.tasks.task import Answer
from p2o_opt.tasks.text_detection import Matches, TextDetection
from p2o_opt.tasks.text_recognition import plain

_SHORTEST_WORD = 3  # letters or digits; a shorter one is in many a line by chance
_SUMMARY_LENGTH = 60


class Ocr(TextDetection):
    """A labelled word is read if a box that overlaps it holds it. So labels may be of words, and answers of lines."""

    name = "ocr"

    def summary(self, answer: Answer) -> str:
        text = " ".join(box["text"] for box in answer["boxes"] if not box.get("ignored"))
        return text if len(text) <= _SUMMARY_LENGTH else f"{text[:_SUMMARY_LENGTH]}..."

    def tally(self, answer: Answer, truth: Answer) -> Matches:
        lines = [(_outline(box), plain(box["text"])) for box in answer["boxes"]]
        found = []
        for box in truth["boxes"]:
            words = [word for word in map(plain, box["text"].split()) if len(word) >= _SHORTEST_WORD]
            outline = _outline(box)
            near = [text for other, text in lines if outline.intersects(other) and not outline.touches(other)]
            found += [any(word in text for text in near) for word in words]
        return Matches(sum(found), len(lines), len(found))

    def scores(self, tallies: Sequence[Matches]) -> dict[str, float]:
        return {"words read": super().scores(tallies)["recall"]}


def _outline(box: Answer) -> shapely.Geometry:
    return shapely.MultiPoint(box["points"]).convex_hull
