from datetime import datetime

import pytest

from cityguard_ray.data.video.paths import place_of
from cityguard_ray.errors import InputError

AT = datetime(2026, 5, 4, 8, 15, 30)
EPOCH = 1777882530.0  # That time, in UTC.


@pytest.mark.parametrize(
    ("name", "camera", "start"),
    [
        ("2026-05-04/08/front_door/15.30.mp4", "front_door", AT),
        ("recordings/2026-05/04/08/gate/15.30.mp4", "gate", AT),
        ("site/gate/2026-05-04_08-15-30-250000.mp4", "site/gate", AT.replace(microsecond=250000)),
        ("gate/2026-05-04T08-15-30Z.mkv", "gate", EPOCH),
        ("gate/2026-05-04_10-15-30+0200.ts", "gate", EPOCH),
        ("gate/2026/05/04/20260504-081530.mp4", "gate", AT),
        ("01/2026-05-04/cam_2026-05-04_08.15.mp4", "01", AT.replace(second=0)),
        ("ch01_20260504081530.mp4", "ch01", AT),
        ("10.0.0.64_01_20260504081530120.mp4", "10.0.0.64_01", AT.replace(microsecond=120000)),
        ("NVR_ch3_main_20260504081530_20260504090000.dav", "NVR_ch3", AT),
        ("4K0A/2026-05-04/001/dav/08/08.15.30-08.30.00[R][0@0][0].dav", "4K0A/001", AT),
        ("yard/RecM01_20260504_081530_083000_6D28808.mp4", "yard", AT),
        ("yard/20260504_081530_083000.mp4", "yard", AT),
        ("gate/2026-05-04/08-15-30.mp4", "gate", AT),
        ("gate/20260504/08/1530.mp4", "gate", AT),
        ("2026-05-04/gate/081530.mp4", "gate", AT),
        ("gate/2026-05-04/08/08-15-30.mp4", "gate", AT),
        ("gate/1777882530.mp4", "gate", EPOCH),
        ("gate/seg_1777882530500.ts", "gate", EPOCH + 0.5),
        ("gate/0001.mp4", "gate", None),
        ("gate/2026-06-31_08-15-30.mp4", "gate", None),
        ("gate/04.05.2026/081530.mp4", "gate/04.05.2026", None),
    ],
)
def test_recorders_paths_give_their_camera_and_start(name, camera, start):
    assert place_of(name)[:2] == (camera, start)


def test_a_pattern_reads_any_other_path():
    pattern = "**/{camera}/%d.%m.%y/%H/*_%H%M%S.mp4"
    assert place_of("a/b/gate/04.05.26/08/x_081530.mp4", pattern)[:2] == ("gate", AT)
    assert place_of("gate/2026-05-04_08-15-30.mp4", pattern).start is None
    for wrong, cause in [("%H%M.mp4", "needs a date"), ("{cam}/%s.mp4", "has {cam}")]:
        with pytest.raises(InputError, match=cause):
            place_of("a.mp4", wrong)
