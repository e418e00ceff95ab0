"""Released galleries, of both formats, give the verdict per search without a migration."""

import pytest

from cityguard_ray.serving.http.api import create_app
from tests.release import calls


@pytest.mark.parametrize("gallery", ["gallery", "gallery-1"])
def test_a_released_gallery_gives_the_verdict_per_search(stored, gallery):
    with calls.serving(create_app, gallery) as http:
        strict, loose = (
            calls.post(http, "search", purpose="test", k=50, false_alarm_rate=rate).json()
            for rate in (1e-5, 0.5)
        )
    assert strict["threshold"] > loose["threshold"]
    assert (1 - loose["false_match_rate"]) ** len(loose["matches"]) == pytest.approx(0.5)
    for match in loose["matches"]:
        assert match["match"] == (match["confidence"] >= 0.5)
