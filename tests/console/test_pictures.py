"""From files to the crops that are sent."""

import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.videos import number_of, write_video

pytestmark = pytest.mark.system
TRANSFER = """([kind, bytes]) => {
  const data = new DataTransfer();
  data.items.add(new File([new Uint8Array(bytes)], "x"));
  const options = { clipboardData: data, dataTransfer: data, bubbles: true };
  document.body.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


def sent_pictures(site):
    return [np.asarray(Image.open(io.BytesIO(part)).convert("RGB")) for part in site.sent("image")]


def drag(console, start, end):
    """Between two points, given as shares of the frame."""
    stage = console.dialog.get_by_role("application").bounding_box()
    for (across, down), then in ((start, console.page.mouse.down), (end, console.page.mouse.up)):
        console.page.mouse.move(
            stage["x"] + across * stage["width"], stage["y"] + down * stage["height"]
        )
        then()


def test_only_the_box_of_a_still_leaves_the_browser(console, site, tmp_path):
    frame = np.random.default_rng(0).integers(0, 256, (200, 400, 3), np.uint8)
    (exif := Image.Exif())[0x010E] = "Jane Doe"
    Image.fromarray(frame).save(still := tmp_path / "Jane Doe.png", exif=exif)
    console.sign_in(site, "search")
    console.choose(still)
    console.button("Add").click()
    expect(console.dialog).to_contain_text("Draw a box around the person first")
    drag(console, (0.5, 0.9), (0.25, 0.1))  # x from 100 to 200, y from 20 to 180.
    drag(console, (0.3, 0.5), (0.4, 0.5))  # Moved by 40.
    drag(console, (0.6, 0.9), (0.55, 0.8))  # Its corner, to (220, 160).
    for key in ("ArrowRight", "Shift+ArrowDown", "Enter"):
        console.page.keyboard.press(key)
    expect(console.pictures).to_have_count(1)
    console.fill(Purpose="lost child")
    console.search()
    (crop,) = sent_pictures(site)
    assert np.array_equal(crop, frame[20:162, 142:222])
    assert b"Jane" not in site.uploads[-1]


def test_frames_of_a_local_video_add_up(console, site, tmp_path):
    console.sign_in(site, "search")
    console.choose(write_video(tmp_path / "walk.webm", codec="libvpx"))
    console.button("Play").click()
    drag(console, (0.05, 0.1), (0.4, 0.9))
    expect(console.button("Play")).to_be_visible()  # Drawing has paused it.
    console.dialog.get_by_label("Position").fill("1")
    console.button("Add and go on").click()
    expect(console.dialog).to_contain_text("1 picture added")
    console.button("Forward 0.2 seconds").click(click_count=5)
    console.button("Add").click()
    expect(console.pictures).to_have_count(2)
    console.fill(Purpose="lost child")
    console.search()
    assert [number_of(crop) for crop in sent_pictures(site)] == pytest.approx([11, 21], abs=1)


def test_a_moment_of_a_two_hour_video_is_reached_by_its_time_and_by_steps(console, site, tmp_path):
    seconds = [0, *range(5000, 5020), 7200]
    video = write_video(
        tmp_path / "long.webm", codec="libvpx", milliseconds=[1000 * each for each in seconds]
    )
    console.sign_in(site, "search")
    console.choose(video)
    time = console.dialog.get_by_label("Time in the video")
    for typed, fault in (("noon", "Give a time such as"), ("3:00:00", "The video ends at 2:00:0")):
        time.fill(typed)
        time.press("Enter")
        expect(console.dialog).to_contain_text(fault)
    time.fill("1:23:20.5")
    time.press("Enter")
    for step in ("Forward 10", "Back 2", "Back 0.2"):
        console.button(f"{step} seconds").click()
    expect(time).to_have_value("1:23:28.3")
    expect(console.dialog).not_to_contain_text("The video ends")
    drag(console, (0.05, 0.1), (0.4, 0.9))
    console.button("Add").click()
    expect(console.pictures).to_have_count(1)
    console.fill(Purpose="lost child")
    console.search()
    assert number_of(*sent_pictures(site)) == 1 + seconds.index(5008)


def test_a_picture_that_is_cut_off_is_refused(console, site, tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (128, 64, 3), np.uint8))
    files = [tmp_path / f"cut.{kind}" for kind in ("png", "jpg", "webp", "bmp")]
    for file in files:
        noise.save(file)
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    console.sign_in(site, "search")
    console.choose(*files)
    expect(console.alert).to_contain_text([f"cannot open {file.name}." for file in files])
    expect(console.alert.first).to_contain_text("It is cut off or damaged.")
    expect(console.pictures).to_have_count(0)


def test_pasted_dropped_and_chosen_pictures_add_up_and_each_can_be_removed(console, site, city):
    files = [city.source(row)[0] for row in range(4)]
    console.sign_in(site, "search")
    for count, (kind, file) in enumerate(zip(("paste", "paste", "drop"), files, strict=False), 1):
        console.page.evaluate(TRANSFER, [kind, list(file.read_bytes())])
        expect(console.pictures).to_have_count(count)
    console.add_picture(files[3])
    console.button("Remove picture 2").click()
    console.page.evaluate(TRANSFER, ["drop", list(b"no picture")])
    expect(console.alert).to_contain_text("This browser cannot open x")
    console.fill(Purpose="lost child")
    console.search()
    expect(console.verdict).to_contain_text("Searched with 3 pictures")
    for crop, file in zip(sent_pictures(site), [files[0], *files[2:]], strict=True):
        assert abs(crop.astype(int) - np.asarray(Image.open(file))).mean() < 1


def test_an_answer_is_never_shown_beside_other_pictures(console, site, city):
    console.sign_in(site, "search")
    console.prepare()
    console.search()
    console.add_picture(city.source(0)[0])
    expect(console.matches).to_have_count(0)
    expect(console.verdict).to_be_empty()

    held = console.hold("search")
    console.button("Search").click()
    console.wait_for(held, 1)
    with console.page.expect_event("requestfailed"):  # The slow search is called off.
        console.button("Remove picture 2").click()
    expect(console.main).not_to_contain_text("Searching…")
    console.page.unroute_all()
    console.search()
    expect(console.verdict).to_contain_text("Searched with 1 picture,")


def test_back_restores_no_hidden_picture_or_filter(console, site):
    console.sign_in(site, "search")
    console.prepare()
    console.only_on("2026-05-04")
    console.page.get_by_role("link", name="HTTP API").click()
    expect(console.page).to_have_title("CityGuard API")
    console.page.go_back()
    uploads = len(site.uploads)
    console.fill(Purpose="somebody else")
    console.button("Search").click()
    expect(console.main).to_contain_text("Add a picture of the person.")
    expect(console.field("From")).to_have_value("")
    assert len(site.uploads) == uploads
