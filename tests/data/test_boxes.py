import json

import numpy as np
import pytest

from cityguard_ray.data.readers.boxes import BoxOptions, read_boxes
from cityguard_ray.errors import InputError

SIZE = (1000, 500)
KITTI = "{} 0.0 0 0.0 {} 0.0 0.0 0.0 0.0 0.0 0.0 0.0{}\n"
FIRST, SECOND = "100.0 50.0 140.0 150.0", "110.0 50.0 150.0 150.0"
SUPERVISION = "x_min,y_min,x_max,y_max,class_id,confidence,tracker_id,{}\n"
MOT = "1,7,100,50,40,100,0.9,-1,-1,-1\n3,7,110,50,40,100,0.8,-1,-1,-1\n"
BOXES = [(1, [100, 50, 40, 100], 0.9), (3, [110, 50, 40, 100], 0.8)]
COCO = [{"image_id": n, "category_id": 1, "bbox": box, "score": score} for n, box, score in BOXES]


def label_studio(*keys, frames=3):
    sequence = [
        {"frame": n, "x": x, "y": 10, "width": 4, "height": 20, "enabled": on} for n, x, on in keys
    ]
    regions = [
        {"value": {"labels": [label], "framesCount": frames, "sequence": sequence}}
        for label in ("Person", "Car")
    ]
    return json.dumps([{"data": {"video": "/a.mp4"}, "annotations": [{"result": regions}]}])


# One person in frames 1 and 3: the files, then the track and the confidences that they tell.
FORMATS = {
    "mot tracks": ({"boxes": MOT}, 7, [0.9, 0.8]),
    "mot detections": ({"boxes": MOT.replace(",7,", ",-1,")}, -1, [0.9, 0.8]),
    "mot written twice": ({"boxes": MOT * 2}, 7, [0.9, 0.8]),
    "mot from a spreadsheet": (
        {"boxes": "Gate, May\n\n" + MOT.replace(",", ";").replace(".", ",")},
        7,
        [0.9, 0.8],
    ),
    "mot with a header": (
        {"boxes": f"frame,id,bb_left,bb_top,bb_width,bb_height,conf,x,y,z\n{MOT}"},
        7,
        [0.9, 0.8],
    ),
    "mot with spaces, from 0": (
        {"boxes": "2 7 110 50 40 100 -1 -1 -1 -1 \n0 7 100 50 40 100 -1 -1 -1 -1 \n"},
        7,
        [1, 1],
    ),
    "mot truth": (
        {
            "boxes/gt/gt.txt": "1,7,100,50,40,100,1,1,1\n3,7,110,50,40,100,1,1,0.5\n"
            "1,8,5,5,9,9,0,1,1\n1,9,5,5,90,40,1,3,1\n"
        },
        7,
        [1, 1],
    ),
    "cvat": (
        {
            "boxes/gt/gt.txt": "1,7,100,50,40,100,1,2,1\n3,7,110,50,40,100,1,2,1\n"
            "1,8,5,5,9,9,1,1,1",
            "boxes/gt/labels.txt": "car\nPerson",
        },
        7,
        [1, 1],
    ),
    "coco results": ({"boxes": json.dumps(COCO)}, -1, [0.9, 0.8]),
    "coco with tracks": (
        {
            "boxes": json.dumps(
                {
                    "images": [{"id": n + 1, "file_name": f"frame_{n:06}.png"} for n in range(3)],
                    "annotations": [box | {"attributes": {"track_id": 7}} for box in COCO]
                    + [COCO[0] | {"category_id": 2}],
                    "categories": [{"id": 1, "name": "person"}, {"id": 2, "name": "car"}],
                }
            )
        },
        7,
        [0.9, 0.8],
    ),
    "label studio": ({"boxes": label_studio((1, 10, False), (3, 11, True))}, 1, [1, 1]),
    "supervision": (
        {
            "boxes": SUPERVISION.format("frame_index")
            + "100,50,140,150,0,0.9,7,0\n1,1,90,40,2,0.9,8,1\n110,50,150,150,0,0.8,7,2\n"
        },
        7,
        [0.9, 0.8],
    ),
    "supervision with names": (
        {
            "boxes": SUPERVISION.format("class_name,frame_number")
            + "100,50,140,150,1,0.9,,person,0\n1,1,9,9,0,0.9,,ball,0\n"
            "110,50,150,150,1,0.8,,person,2"
        },
        -1,
        [0.9, 0.8],
    ),
    "ultralytics with both": (
        {
            "boxes/labels/cam_2_1.txt": "0 0.12 0.2 0.04 0.2 0.9 7\n2 0.5 0.5 0.3 0.1 0.9 8\n",
            "boxes/labels/cam_2_3.txt": "0 0.13 0.2 0.04 0.2 0.8 7\n",
        },
        7,
        [0.9, 0.8],
    ),
    "ultralytics with ids": (
        {"boxes/a_1.txt": "0 0.12 0.2 0.04 0.2 7", "boxes/a_3.txt": "0 0.13 0.2 0.04 0.2 7"},
        7,
        [1, 1],
    ),
    "ultralytics with confidences": (
        {"boxes/a_1.txt": "0 0.12 0.2 0.04 0.2 1", "boxes/a_3.txt": "0 0.13 0.2 0.04 0.2 0.8"},
        -1,
        [1, 0.8],
    ),
    "deepstream tracks": (
        {
            "boxes/00_000_000000.txt": KITTI.format("Person 7", FIRST, " 0.9")
            + KITTI.format("traffic light 8", FIRST, " 0.9"),
            "boxes/00_000_000001.txt": "",
            "boxes/00_000_000002.txt": KITTI.format("Person 7", SECOND, " -0.1 1.0 130.0 150.0"),
        },
        7,
        [0.9, 1],
    ),
    "deepstream tracks without confidences": (
        {
            "boxes/00_000_000000.txt": KITTI.format("Person 7", FIRST, ""),
            "boxes/00_000_000002.txt": KITTI.format("Person 7", SECOND, ""),
        },
        7,
        [1, 1],
    ),
    "deepstream detections": (
        {
            "boxes/00_000_000000.txt": KITTI.format("person", FIRST, " 0.9"),
            "boxes/00_000_000002.txt": KITTI.format(f"person {2**64 - 1}", SECOND, " 0.8"),
        },
        -1,
        [0.9, 0.8],
    ),
}


def read(root, files, **options):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return read_boxes(str(root / "boxes"), BoxOptions.checked(**options), SIZE)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_person(name, tmp_path):
    files, track, confidences = FORMATS[name]
    boxes = read(tmp_path, files)
    assert boxes.frame.tolist() == [1, 3]
    assert boxes.xywh == pytest.approx(np.array([[100, 50, 40, 100], [110, 50, 40, 100]]))
    assert (boxes.track.tolist(), boxes.confidence.tolist()) == ([track] * 2, confidences)


@pytest.mark.parametrize(
    ("files", "option", "value", "frame", "track"),
    [
        ({"boxes/a_4.txt": "0 0.12 0.2 0.04 0.2 1"}, "sixth_column", "track", 4, 1),
        ({"boxes/a_4.txt": "0 0.12 0.2 0.04 0.2 1"}, "sixth_column", "confidence", 4, -1),
        ({"boxes/a_4.txt": "0 0.12 0.2 0.04 0.2", "boxes/b_1.txt": ""}, "box_source", "a", 4, -1),
        ({"boxes/a_4.txt": "1 0.12 0.2 0.04 0.2"}, "person_class", ["1"], 4, -1),
        (
            {"boxes": "4,2,100,50,40,100,1,1,1", "labels.txt": "worker"},
            "person_class",
            ["Worker"],
            4,
            2,
        ),
        (
            {"boxes": SUPERVISION.format("frame") + "100,50,140,150,0,0.9,2,4"},
            "first_frame",
            0,
            5,
            2,
        ),
        (
            {"boxes": "4 2 100 50 40 100 0 -1 -1 0\n1 9 5 5 90 40 1 -1 -1 0"},
            "class_column",
            "7",
            4,
            2,
        ),
        (
            {"boxes": "4,2,100,50,40,100,.9,0,-1,-1\n1,9,5,5,9,4,.9,2,-1,-1"},
            "class_column",
            "8",
            4,
            2,
        ),
        ({"boxes": "4,-1,100,50,40,100,0\n1,-1,5,5,90,40,2"}, "class_column", "7", 4, -1),
        ({"boxes": "4,2,100,50,40,100,55"}, "class_column", "none", 4, 2),
        (
            {
                "boxes": "frame,id,bb_left,bb_top,bb_width,bb_height,Object\n"
                "4,2,100,50,40,100,person\n"
                "1,9,5,5,90,40,car"
            },
            "class_column",
            "Object",
            4,
            2,
        ),
        (
            {
                "boxes": "".join(
                    f"{c} 2 {n + c} 100 50 40 100 -1 -1\n" for c in (1, 4) for n in range(9)
                )
            },
            "box_source",
            "4",
            4,
            2,
        ),
        ({"boxes": "4,2,1000,500,400,1000"}, "box_frame_size", "10000x5000", 4, 2),
        ({"boxes": "4,2,0.1,0.1,0.04,0.2"}, "box_frame_size", "1x1", 4, 2),
        (
            {"boxes": "".join(f"{4 + n},2,10,5,40,100\n" for n in range(20))},
            "box_format",
            "mot",
            4,
            2,
        ),
    ],
)
def test_what_is_ambiguous_names_the_flag_that_settles_it(
    files, option, value, frame, track, tmp_path
):
    with pytest.raises(InputError, match=f"`{option}="):
        read(tmp_path, files)
    boxes = read(tmp_path, files, **{option: value})
    assert (boxes.frame[0], boxes.track[0]) == (frame, track)
    assert boxes.xywh[0, 2:] == pytest.approx([40, 100])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "does not exist"),
        ({"boxes": json.dumps(COCO)[:-9]}, "not valid JSON.*cut off"),
        ({"boxes": '{"frames": []}'}, "neither COCO's boxes nor Label Studio's"),
        ({"boxes": ""}, "lists no boxes"),
        ({"boxes": MOT + "4,7,110,50,40,10"}, "line 3.*cut off"),
        ({"boxes": MOT.replace("110", "nan")}, "line 2.*not a number"),
        ({"boxes": MOT.replace("3,7", "1,7")}, "2 boxes for track 7 in frame 1"),
        ({"boxes": "0 0.12 0.2 0.04 0.2"}, "give their folder"),
        ({"boxes": SUPERVISION.format("") + "1,1,9,9,0,0.9,7"}, "column named frame"),
        ({"boxes/a_1.txt": "0 " + "0.1 " * 20}, "without masks"),
        ({"boxes/a_1.txt": "0 120 100 40 100"}, "not in fractions"),
        ({"boxes/00_000_000000.txt": "Person 7 0.0 0 0.0 100"}, "line 1.*cut off"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(files, message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


def test_label_studio_moves_a_box_between_its_key_frames_at_the_videos_own_rate(tmp_path):
    (tmp_path / "a.json").write_text(label_studio((1, 10, True), (9, 14, False), frames=20))
    boxes = read_boxes(tmp_path / "a.json", frame_size=SIZE, length=10)
    assert boxes.frame.tolist() == [1, 2, 3, 4, 5]
    assert boxes.xywh[:, 0] == pytest.approx([100, 110, 120, 130, 140])


def test_the_user_learns_which_classes_were_left_out(tmp_path):
    (note,) = read(tmp_path, FORMATS["cvat"][0]).notes
    assert note == "Kept the class 'Person' as people, and left out 1 boxes of 'car'."
